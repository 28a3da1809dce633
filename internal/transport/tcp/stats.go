package tcp

import "github.com/wanbridge/wanbridge/internal/tcpinfo"

// Stats are the kernel's figures for one end of a connection.
type Stats = tcpinfo.Stats
