// Writes the code that hands the package's handlers to the server, and starts it from main.

package main

import (
	"fmt"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"slices"
	"strings"
)

type source struct{ name, text string }

// The code uses no predeclared name, such as string or nil, because the package may redefine
// those, and nothing that an old `go` line in go.mod would forbid.
func generate(files []string, handlers, others []types.Object) error {
	var sources []source
	for _, name := range files {
		text, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		sources = append(sources, source{name, string(text)})
	}
	server := unusedPrefix(sources)
	start := server + "Main"
	hasMain, err := prependToMain(sources, start+"();")
	if err != nil {
		return err
	}

	var code strings.Builder
	fmt.Fprintf(&code, "package main\n\nimport %s \"fissile.invalid/server\"\n\n", server)
	fmt.Fprintf(&code, "func %s() { %s.Main() }\n\n", start, server)
	if !hasMain {
		fmt.Fprintf(&code, "func main() { %s() }\n\n", start)
	}
	code.WriteString("func init() {\n")
	for _, handler := range handlers {
		expression := handler.Name()
		if _, isVariable := handler.(*types.Var); isVariable {
			// The package's own init functions may yet set it.
			expression = "&" + expression
		}
		fmt.Fprintf(&code, "\t%s.Offer(%q, %s)\n", server, handler.Name(), expression)
	}
	for _, other := range others {
		fmt.Fprintf(&code, "\t%s.Withhold(%q, %q)\n", server, other.Name(), declaration(other))
	}
	code.WriteString("}\n")
	return os.WriteFile(server+".go", []byte(code.String()), 0o644)
}

// A text that begins no name in the package, and is not the name of one of its files.
func unusedPrefix(sources []source) string {
	for number := 0; ; number++ {
		prefix := fmt.Sprint("fissile", number)
		mentions := func(file source) bool { return strings.Contains(file.text, prefix) }
		_, absent := os.Lstat(prefix + ".go")
		if absent != nil && !slices.ContainsFunc(sources, mentions) {
			return prefix
		}
	}
}

// Puts the statement first in the package's own main, if it has one. No line changes its number.
func prependToMain(sources []source, statement string) (found bool, err error) {
	for _, file := range sources {
		positions := token.NewFileSet()
		parsed, err := parser.ParseFile(positions, file.name, file.text, 0)
		if err != nil {
			return false, err
		}
		if body := bodyOfMain(parsed); body != nil {
			inside := positions.Position(body.Lbrace).Offset + 1
			// Removed first, because it may be a link to a file that is not this package's.
			if err := os.Remove(file.name); err != nil {
				return false, err
			}
			edited := file.text[:inside] + statement + file.text[inside:]
			return true, os.WriteFile(file.name, []byte(edited), 0o644)
		}
	}
	return false, nil
}
