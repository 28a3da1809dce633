package config

// MemberSuffix ends the name of a partition or of a pattern's member whose usual name a link of the file has.
const MemberSuffix = "@member"
