package probe

// Difference returns the setting for which a broker refused a declaration, and its present value if that is shown.
func Difference(err error) (setting, value string) { return difference(err) }
