package fault

import (
	"context"
	"errors"
	"fmt"
)

// Explain returns an error's text followed by its remedy, if it has one.
func Explain(err error) string {
	if remedy := Remedy(err); remedy != "" && !errors.Is(err, context.Canceled) {
		return fmt.Sprintf("%v. %s", err, remedy)
	}
	return err.Error()
}
