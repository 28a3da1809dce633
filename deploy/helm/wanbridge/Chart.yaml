apiVersion: v2
name: wanbridge
description: Bridges RabbitMQ clusters across datacenters. Install one release at each site.
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
