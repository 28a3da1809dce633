// Package filter compiles and runs a link's filter, an expr-lang expression over a message's routing,
// properties and headers.
package filter

import (
	"errors"
	"fmt"
	"time"
	_ "time/tzdata" // for timezone() and date() in an image that holds nothing but the binary

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"

	"github.com/wanbridge/wanbridge/internal/limit"
	"github.com/wanbridge/wanbridge/internal/message"
)

// A filter runs for every message, so these bound what one run can cost.
const (
	maxLength    = 16 << 10 // bytes: room for a list of a thousand tenants
	maxLoopDepth = 2        // enough for a list in a list, such as the routing keys in x-death
	memoryBudget = 100_000  // elements that a run may create
)

// environment is what an expression sees.
type environment struct {
	Exchange   string         `expr:"exchange"`
	RoutingKey string         `expr:"routing_key"`
	Properties properties     `expr:"properties"`
	Headers    map[string]any `expr:"headers"`
}

type properties struct {
	ContentType     string    `expr:"content_type"`
	ContentEncoding string    `expr:"content_encoding"`
	DeliveryMode    int       `expr:"delivery_mode"`
	Priority        int       `expr:"priority"`
	CorrelationID   string    `expr:"correlation_id"`
	ReplyTo         string    `expr:"reply_to"`
	Expiration      string    `expr:"expiration"`
	MessageID       string    `expr:"message_id"`
	Timestamp       time.Time `expr:"timestamp"`
	Type            string    `expr:"type"`
	UserID          string    `expr:"user_id"`
	AppID           string    `expr:"app_id"`
}

// Filter is a compiled expression. Any goroutine may use it.
type Filter struct {
	program *vm.Program
}

// Compile checks an expression's names and types. Its error is one line.
func Compile(source string) (*Filter, error) {
	if len(source) > maxLength {
		return nil, fmt.Errorf("the expression is longer than %d bytes", maxLength)
	}
	tree, err := parser.Parse(source)
	if err != nil {
		return nil, oneLine(err)
	}
	if loopDepth(tree.Node) > maxLoopDepth {
		return nil, fmt.Errorf("the expression nests more than %d loops", maxLoopDepth)
	}
	var patterns patternChecker
	if ast.Walk(&tree.Node, &patterns); patterns.err != nil {
		return nil, patterns.err
	}
	// reduce can double a string at each step, which the memory budget does not see.
	program, err := expr.Compile(source, expr.Env(environment{}), expr.AsBool(), expr.DisableBuiltin("reduce"))
	if err != nil {
		return nil, oneLine(err)
	}
	return &Filter{program}, nil
}

// Match reports whether a message that was published to exchange with key passes the filter.
func (f *Filter) Match(exchange, key string, p message.Publishing) (bool, error) {
	machine := vm.VM{MemoryBudget: memoryBudget}
	result, err := machine.Run(f.program, environment{
		Exchange:   exchange,
		RoutingKey: key,
		Headers:    p.Headers,
		Properties: properties{
			ContentType:     p.ContentType,
			ContentEncoding: p.ContentEncoding,
			DeliveryMode:    int(p.DeliveryMode),
			Priority:        int(p.Priority),
			CorrelationID:   p.CorrelationId,
			ReplyTo:         p.ReplyTo,
			Expiration:      p.Expiration,
			MessageID:       p.MessageId,
			Timestamp:       p.Timestamp,
			Type:            p.Type,
			UserID:          p.UserId,
			AppID:           p.AppId,
		},
	})
	if err != nil {
		return false, oneLine(err)
	}
	return result == true, nil
}

// oneLine leaves out expr's drawing of the source, which suits neither a log nor a header.
func oneLine(err error) error {
	if located, ok := errors.AsType[*file.Error](err); ok {
		return fmt.Errorf("%s (at %d:%d of the expression)", located.Message, max(located.Line, 1), located.Column+1)
	}
	return err
}

// patternChecker finds a regular expression that would take too much memory to compile.
type patternChecker struct{ err error }

func (c *patternChecker) Visit(node *ast.Node) {
	if match, ok := (*node).(*ast.BinaryNode); ok && match.Operator == "matches" {
		if pattern, ok := match.Right.(*ast.StringNode); ok {
			if err := limit.Pattern(pattern.Value); errors.Is(err, limit.ErrLargePattern) {
				c.err = err
			}
		}
	}
}

// loopDepth returns how deeply the predicates of any, all, filter and the like are nested.
func loopDepth(root ast.Node) int {
	var deepest loopFinder
	ast.Walk(&root, &deepest)
	return deepest.depth
}

type loopFinder struct {
	depth int
}

// Visit sees children first, so it stops at the first loop that is too deep, however deep the rest go.
func (f *loopFinder) Visit(node *ast.Node) {
	if loop, ok := (*node).(*ast.PredicateNode); ok && f.depth <= maxLoopDepth {
		f.depth = max(f.depth, 1+loopDepth(loop.Node))
	}
}
