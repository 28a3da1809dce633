package config_test

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func TestSecretsGoInClearOnlyWhereTheFileSaysSo(t *testing.T) {
	const secure, borrows, unused = "uri: 'amqps://u:canary@h', ", "would send in clear", "not encrypted"
	for keys, want := range map[string]string{
		secure + "management: 'http://h'":                                        borrows,
		secure + "management: {url: 'http://h', username: other}":                borrows,
		secure + "management: {url: ['https://a', 'http://b'], password: other}": borrows,
		secure + "stream_uri: 'rabbitmq-stream://h'":                             borrows,
		secure + "local: {management: 'http://lan'}":                             borrows,
		secure + "local: {uri: 'amqp://localhost', management: 'http://lan'}":    borrows,
		"uri: 'amqps://h', token_file: t, management: 'http://h'":                borrows,
		"uri: ['amqps://u:canary@a', 'amqp://b']":                                borrows,
		"uri: 'amqp://u:canary@h', tls: {ca_file: ca}":                           unused,
		"uri: 'amqp://h', tls: {ca_file: ca}, local: {uri: 'amqp://localhost'}":  unused,
		"uri: 'amqp://u:canary@h?cacertfile=ca'":                                 unused,
		"uri: 'amqp://u:canary@h?verify=verify_peer'":                            unused,
		"uri: 'amqp://h', management: {url: 'http://h', tls: {ca_file: ca}}":     unused,
		secure + "local: {uri: 'amqp://lan', tls: {ca_file: ca}}":                unused,

		"uri: 'amqp://u:canary@h', management: 'http://h'":                                          "",
		"uri: 'amqp://h', tls: {ca_file: ca}, management: 'https://h'":                              "",
		"uri: '${UNSET}', tls: {ca_file: ca}":                                                       "",
		"uri: ['amqps://u:canary@a', 'amqp://u:canary@b', 'amqp://[::1]']":                          "",
		secure + "management: 'http://127.0.0.1:15672'":                                             "",
		secure + "management: 'http://watcher:other@h'":                                             "",
		secure + "management: {url: 'http://h', username: watcher, password: other}":                "",
		secure + "stream_uri: 'rabbitmq-stream://u:other@h'":                                        "",
		secure + "local: {uri: 'amqp://lan', management: 'http://lan'}":                             "",
		secure + "tls: {ca_file: ca}, local: {uri: 'amqp://localhost', management: 'http://[::1]'}": "",
		"uri: 'amqp://u:canary@h', tls: {ca_file: ca}, local: {uri: 'amqps://h'}":                   "",
	} {
		_, err := config.Parse("w.yaml", []byte(withCluster(keys)), secretless())
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "canary")) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
	if _, err := config.ParseCluster("eu", "amqp://h?certfile=c&keyfile=k"); err == nil {
		t.Error("a plain URI may name a certificate")
	}
}
