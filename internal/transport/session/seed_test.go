package session

import _ "github.com/wanbridge/wanbridge/internal/lab/seed"
