// Package seed makes tests try the same cases on every run. Importing it seeds the property tests of
// a package, unless RAPID_SEED or -rapid.seed names another seed, or 0 for a new one.
package seed

import (
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"os"

	_ "pgregory.net/rapid" // defines the flags
)

func init() {
	// The seed repeats a failure. A fail file would also change what later runs try.
	set("rapid.nofailfile", "true")
	if _, chosen := os.LookupEnv("RAPID_SEED"); !chosen {
		set("rapid.seed", "1")
	}
}

func set(name, value string) {
	if err := flag.Set(name, value); err != nil {
		panic(err)
	}
}

// Noise returns endless bytes that do not compress, and are the same whenever n is.
func Noise(n int) *rand.ChaCha8 {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], uint64(n))
	return rand.NewChaCha8(key)
}
