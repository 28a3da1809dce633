package probe

import "regexp"

var inequivalent = regexp.MustCompile(`^PRECONDITION_FAILED - inequivalent arg '([^']+)'(?s:.*current is (?:the value '([^']*)'|'+([^']+)'))?`)

// Difference returns the setting for which a broker refused a declaration, and its present value if that is shown.
func Difference(err error) (setting, value string) {
	if match := inequivalent.FindStringSubmatch(reason(err)); match != nil {
		return match[1], match[2] + match[3]
	}
	return "", ""
}
