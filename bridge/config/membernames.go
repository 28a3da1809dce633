package config

import "strings"

// MemberSuffix ends the name of a partition or of a pattern's member whose usual name a link of the file has.
const MemberSuffix = "@member"

// Members returns the partitions of a super stream, or the members of a pattern, as they run beside the
// links of a file. One whose name is taken gets a suffix, so that both run. A member is
// returned in replaced, and does not run, if the file's link of its name already moves the same messages.
func Members(generated, file []Link) (members, replaced []Link) {
	sameName := map[string][]*Link{}
	for i := range file {
		if l := &file[i]; l.From.Pattern == "" && l.From.Kind != SuperStream {
			sameName[l.Name] = append(sameName[l.Name], l)
		}
	}
	for _, member := range generated {
		if apart, ok := member.avoidNameClash(sameName[member.Name]); ok {
			members = append(members, apart)
		} else {
			replaced = append(replaced, member)
		}
	}
	return members, replaced
}

// avoidNameClash renames a member whose name links of the file have. It returns false if one of them replaces it.
func (l Link) avoidNameClash(sameName []*Link) (Link, bool) {
	name, qualifier := l.Name, strings.TrimPrefix(l.ID, l.Name)
	for _, other := range sameName {
		switch {
		case !l.From.Beside(other.From.Endpoint):
			if other.ID == l.ID {
				l.ID = name + MemberSuffix + qualifier // its queues are elsewhere, and keep their names
			}
			continue
		case !l.From.Is(other.From.Endpoint):
			l.Name = name + MemberSuffix
		case l.From.Kind == Queue, l.To.Is(other.To.Endpoint): // a second link would compete, or repeat
			return l, false
		default:
			l.Name = name + "_member" // a position in the same stream needs a name of its own too
		}
		l.ID = l.Name + qualifier
	}
	return l, true
}
