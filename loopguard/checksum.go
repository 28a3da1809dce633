package loopguard

import (
	"hash/crc32"
	"strings"
)

// Checksum tells a message from another that was given its headers. It is the text that ends a trail.
// The zero value is no checksum, and differs from none.
type Checksum [5]byte

// digits are those of Z85. Five hold all 32 bits, which matters because a relay cannot compress them.
const digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"

// fieldsBeforeChecksum are from, to, via and flags.
const fieldsBeforeChecksum = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli) // which processors compute in hardware

// ChecksumOf returns the CRC-32C of a body followed by a message id.
func ChecksumOf(body, id []byte) (c Checksum) {
	crc := ^crc32.Checksum(body, castagnoli)
	for _, b := range id { // crc32.Update would move every id to the heap
		crc = castagnoli[byte(crc)^b] ^ crc>>8
	}
	crc = ^crc
	for i := len(c) - 1; i >= 0; i-- {
		c[i], crc = digits[crc%uint32(len(digits))], crc/uint32(len(digits))
	}
	return c
}

// Differs reports whether both checksums are known, and are those of different messages.
func (c Checksum) Differs(other Checksum) bool {
	return c != other && c != Checksum{} && other != Checksum{}
}

// WithChecksum completes the Trail of a Verdict with the checksum of the message as it is published.
func WithChecksum(trail string, c Checksum) string {
	commas := min(strings.Count(lastHop(trail), ","), fieldsBeforeChecksum)
	return trail + ",,,,"[commas:] + string(c[:])
}

// CutChecksum undoes WithChecksum. What remains is the same for all messages that came the same way.
func CutChecksum(trail string) (rest string, c Checksum) {
	comma := len(trail) - len(c) - 1
	if comma < 0 || trail[comma] != ',' || strings.Count(lastHop(trail), ",") != fieldsBeforeChecksum {
		return trail, c
	}
	copy(c[:], trail[comma+1:])
	return strings.TrimRight(trail[:comma], ","), c
}

func lastHop(trail string) string { return trail[strings.LastIndexByte(trail, ';')+1:] }
