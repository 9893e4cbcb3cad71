// Finds the programs that are servers in their own right, and builds them.

package main

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	usualServerNames = []string{"server", "web", "api", "app"}
	majorVersion     = regexp.MustCompile(`/v\d+$`)
	portVariable     = regexp.MustCompile(`\bPORT\b`)
)

// What `go build` would call its executable.
func (p listing) executable() string {
	return path.Base(majorVersion.ReplaceAllString(p.ImportPath, ""))
}

func (p listing) files() (paths []string) {
	for _, name := range slices.Concat(p.GoFiles, p.CgoFiles) {
		paths = append(paths, filepath.Join(p.Dir, name))
	}
	return paths
}

// A function's main is often empty, and is there only to quiet an editor.
func (p listing) canListen() bool {
	return p.Name == "main" && slices.Contains(p.Deps, "net") &&
		slices.ContainsFunc(p.files(), func(file string) bool {
			parsed, _ := parser.ParseFile(token.NewFileSet(), file, nil, 0)
			if parsed == nil {
				return false
			}
			body := bodyOfMain(parsed)
			return body != nil && len(body.List) > 0
		})
}

func bodyOfMain(file *ast.File) *ast.BlockStmt {
	for _, declared := range file.Decls {
		if f, ok := declared.(*ast.FuncDecl); ok && f.Name.Name == "main" && f.Recv == nil {
			return f.Body
		}
	}
	return nil
}

// Whether it, or a package of the source that it imports, names the variable.
func (p listing) mentionsPort(all []listing) bool {
	for _, other := range all {
		if other.Dir != p.Dir && !slices.Contains(p.Deps, other.ImportPath) {
			continue
		}
		for _, file := range other.files() {
			if text, _ := os.ReadFile(file); portVariable.Match(text) {
				return true
			}
		}
	}
	return false
}

// The one at the top, else the only one, else the only one that looks the part. Nil if none can listen.
func chooseServer(all []listing) (*listing, error) {
	servers := keep(all, listing.canListen)
	if len(servers) == 0 {
		return nil, nil
	}
	for _, suits := range []func(listing) bool{
		listing.isTop,
		func(listing) bool { return true },
		func(p listing) bool { return slices.Contains(usualServerNames, p.executable()) },
		func(p listing) bool { return p.mentionsPort(all) },
	} {
		if found := keep(servers, suits); len(found) == 1 {
			return &found[0], nil
		}
	}
	var names []string
	for _, server := range servers {
		names = append(names, server.executable())
	}
	return nil, fmt.Errorf(
		"The source has several programs that could be the server: %s.\n"+
			"Choose one in a file named Procfile, with a line such as\n\tweb: bin/%s",
		strings.Join(names, ", "), names[0])
}

func keep(all []listing, wanted func(listing) bool) []listing {
	return slices.DeleteFunc(slices.Clone(all), func(p listing) bool { return !wanted(p) })
}

// Builds it into bin/, and tells the platform to run it when there is no entry point.
func buildServer(server listing, all []listing, output string) error {
	if !server.mentionsPort(all) {
		fmt.Fprintln(os.Stderr, "The server must listen on the port in the variable PORT, which its source does not name.")
	}
	target := "bin/" + server.executable()
	if err := buildProgram(server, filepath.Join(output, target)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(output, ".Procfile"), []byte("web: ./"+target+"\n"), 0o644)
}

func buildProgram(program listing, target string) error {
	command := exec.Command("go", "build", "-o", target, program.Dir)
	if needsCgo(program) {
		command.Env = append(os.Environ(), "CGO_ENABLED=1")
	}
	_, err := runGo(command)
	return err
}

// Without cgo a library such as go-sqlite3 still compiles, and fails only when it is used.
func needsCgo(program listing) bool {
	if _, err := exec.LookPath("gcc"); err != nil || os.Getenv("FISSILE_CGO_IS_DEFAULT") == "" {
		return false
	}
	const format = "{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}"
	command := exec.Command("go", "list", "-e", "-deps", "-f", format, program.Dir)
	command.Env = append(os.Environ(), "CGO_ENABLED=1")
	users, _ := command.Output()
	return len(bytes.TrimSpace(users)) > 0
}
