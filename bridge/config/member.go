package config

import "strings"

// MemberSuffix ends the name of a partition or of a pattern's member whose usual name a link of the file has.
const MemberSuffix = "@member"

// Members returns the partitions of a super stream, or the members of a pattern, as they run beside the
// links of a file. One whose name is taken gets a suffix, so that both run. Replaced are those whose
// work the link of that name does itself.
func Members(generated, file []Link) (members, replaced []Link) {
	namesakes := map[string][]*Link{}
	for i := range file {
		if l := &file[i]; l.From.Pattern == "" && l.From.Kind != SuperStream {
			namesakes[l.Name] = append(namesakes[l.Name], l)
		}
	}
	for _, member := range generated {
		if apart, ok := member.apartFrom(namesakes[member.Name]); ok {
			members = append(members, apart)
		} else {
			replaced = append(replaced, member)
		}
	}
	return members, replaced
}

func (l Link) apartFrom(namesakes []*Link) (Link, bool) {
	name, qualifier := l.Name, strings.TrimPrefix(l.ID, l.Name)
	for _, other := range namesakes {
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
