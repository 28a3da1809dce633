package message

// TableOf converts a table of another map type, such as the file's arguments and headers, and the
// tables of that type within it.
func TableOf[T ~map[string]any](fields T) Table {
	table := make(Table, len(fields))
	for name, value := range fields {
		table[name] = fieldOf[T](value)
	}
	return table
}

func fieldOf[T ~map[string]any](value any) any {
	switch v := value.(type) {
	case T:
		return TableOf(v)
	case []any:
		list := make([]any, len(v))
		for i, element := range v {
			list[i] = fieldOf[T](element)
		}
		return list
	}
	return value
}
