package memory

import _ "github.com/wanbridge/wanbridge/internal/lab/seed" // the property tests try the same cases on every run
