// Offer turns the package main in the working directory into a server of its handlers, and prints
// "function" if it has any. A program that is a server already is built into the folder that the
// argument names.
//
// The package is first compiled as it was written, so errors are the compiler's own. Its output
// then gives the type of each exported name, after build constraints and cgo have had their say.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// What `go list` says of the package.
type listing struct {
	Name       string
	ImportPath string
	Dir        string
	Export     string
	Deps       []string
	GoFiles    []string
	CgoFiles   []string
}

var errReported = errors.New("go has printed the cause")

func main() {
	if err := run(os.Args[1]); err != nil {
		if err != errReported {
			fmt.Fprintln(os.Stderr, err)
		}
		explainCgo()
		os.Exit(1)
	}
}

func run(output string) error {
	all, err := list("-e", "./...")
	if err != nil {
		return err
	}
	top, handlers, others, err := examineTop(all)
	if err != nil {
		return err
	}
	if command := readWebCommand(); command != "" {
		err = buildForProcfile(command, all, output)
	} else if len(handlers) == 0 {
		var server *listing
		if server, err = chooseServer(all); server != nil {
			err = buildServer(*server, all, output)
		} else if err == nil {
			err = nothingToServe(top, others)
		}
	} else if !slices.ContainsFunc(handlers, isDefault) && top.canListen() && top.mentionsPort(all) {
		// A server's handlers are often exported too. An entry point can still name one.
		err = buildServer(top, all, output)
	}
	if err != nil || len(handlers) == 0 {
		return err
	}
	fmt.Println("function")
	return generate(top.files(), handlers, others)
}

func isDefault(handler types.Object) bool { return handler.Name() == "Handler" }

func (p listing) isTop() bool {
	here, _ := os.Getwd()
	return p.Dir == here
}

func examineTop(all []listing) (top listing, handlers, others []types.Object, err error) {
	// Beside other programs, the top may hold only a file such as tools.go, which no build includes.
	files, _ := filepath.Glob("*.go")
	if len(files) == 0 || len(all) > 0 && !slices.ContainsFunc(all, listing.isTop) {
		return top, nil, nil, nil
	}
	listed, err := list("-export", ".")
	if err != nil {
		return top, nil, nil, err
	}
	if top = listed[0]; top.Name != "main" {
		return top, nil, nil, nil
	}
	compiled, err := readTypes(top)
	if err != nil {
		return top, nil, nil, fmt.Errorf("Cannot read the compiled package: %w", err)
	}
	handlers, others = classify(compiled)
	return top, handlers, others, nil
}

func list(flag, pattern string) (all []listing, err error) {
	output, err := runGo(exec.Command("go", "list", flag, "-json", pattern))
	for decoder := json.NewDecoder(bytes.NewReader(output)); err == nil && decoder.More(); {
		var listed listing
		err = decoder.Decode(&listed)
		all = append(all, listed)
	}
	return all, err
}

func runGo(command *exec.Cmd) ([]byte, error) {
	command.Stderr = os.Stderr
	output, err := command.Output()
	if errors.As(err, new(*exec.ExitError)) && command.ProcessState.Exited() {
		return nil, errReported
	}
	if err != nil {
		return nil, fmt.Errorf("Cannot compile the package: go %s: %w", command.Args[1], err)
	}
	return output, nil
}

func readTypes(listed listing) (*types.Package, error) {
	open := func(string) (io.ReadCloser, error) { return os.Open(listed.Export) }
	return importer.ForCompiler(token.NewFileSet(), "gc", open).Import(listed.ImportPath)
}

func nothingToServe(top listing, others []types.Object) error {
	found := "Package main exports no handler."
	if top.Name == "" {
		found = "The source has no .go file at its top."
	} else if top.Name != "main" {
		found = fmt.Sprintf("The source is package %s.", top.Name)
	}
	lines := []string{
		found + " No package has a func main that listens on PORT, either.",
		"Add such a server, or give a package main at the top one of these, under any capitalized name:",
		"\tfunc Handler(w http.ResponseWriter, r *http.Request)",
		"\tfunc Handler(ctx context.Context, w http.ResponseWriter, r *http.Request)",
		"\tvar Handler http.Handler",
	}
	if len(others) > 0 {
		lines = append(lines, "It exports:")
	}
	for _, other := range others {
		lines = append(lines, "\t"+declaration(other))
	}
	return errors.New(strings.Join(lines, "\n"))
}
