package yamldoc

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
)

// The YAML library reports syntax errors as text alone.
var (
	syntaxMessage  = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor  = regexp.MustCompile(`^unknown anchor '(.*)' referenced$`)
	variableInFlow = regexp.MustCompile(`(?m)^[^#\n]*?[\[{,](?:[^"'\n,\[{]*[^"'\n,\[{$])?\$\{`)
	tabIndent      = regexp.MustCompile(`(?m)^ *\t`)
	noBreakSpace   = regexp.MustCompile(`(?m)(?:^[ -]*|^[^#\n]*?:)\x{a0}`)
)

// syntaxError reports err, with a remedy for the mistakes that people commonly make.
func (d *Document) syntaxError(data []byte, err error) {
	match := syntaxMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	at := &Value{doc: d, line: max(line, 1), column: 1}
	moveTo := func(offset int) {
		before := data[:offset]
		at.line = 1 + bytes.Count(before, []byte("\n"))
		at.column = offset - bytes.LastIndexByte(before, '\n')
	}
	message, remedy := match[2], "check the indentation, quotes and brackets here and just below"
	if anchor := unknownAnchor.FindStringSubmatch(message); anchor != nil {
		// The name is not shown: it may be a password that starts with *.
		message, remedy = "an alias names no anchor", "define the anchor above it, or put a value that starts with * in quotes"
		moveTo(max(bytes.Index(data, []byte("*"+anchor[1])), 0))
	} else if found := variableInFlow.FindIndex(data); found != nil && strings.Contains(message, "expected ','") {
		remedy = "inside { } or [ ], put a value that holds ${...} in quotes"
		moveTo(found[1] - len("${"))
	} else if found := tabIndent.FindIndex(data); found != nil && !strings.Contains(message, "expected ','") {
		remedy = "indent with spaces, not tabs"
		moveTo(found[1] - 1)
	} else if found := noBreakSpace.FindIndex(data); found != nil {
		remedy = "this is a no-break space, as in text from a web page; type a plain space"
		moveTo(found[1] - len("\u00a0"))
	} else if bytes.HasPrefix(data, []byte("```")) {
		remedy = "remove the lines of ``` around it, which are Markdown"
	} else if strings.Contains(message, "UTF-8") || strings.Contains(message, "control characters") {
		remedy = "save the file as UTF-8"
	}
	at.Errorf("not valid YAML: %s; %s", message, remedy)
}
