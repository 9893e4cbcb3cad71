// Builds the programs that the user's Procfile runs, at the paths where it looks for them.

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
)

var (
	webLine = regexp.MustCompile(`(?m)^[ \t]*web[ \t]*:(.*)$`)
	word    = regexp.MustCompile(`[^\s;&|()"']+`)
	// Its package, or a list of that package's files.
	goRun = regexp.MustCompile(`\bgo[ \t]+run[ \t]+((?:[^\s-]\S*\.go[ \t]+)*[^\s-]\S*\.go\b|[^\s-][^\s;&|]*)`)
)

// The command of the `web:` line, or nothing.
func readWebCommand() string {
	saved, _ := os.ReadFile("Procfile")
	if match := webLine.FindStringSubmatch(strings.ReplaceAll(decode(saved), "\r", "\n")); match != nil {
		return strings.TrimSpace(match[1])
	}
	return ""
}

// PowerShell saves UTF-16, and Notepad a byte order mark.
func decode(saved []byte) string {
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if bytes.HasPrefix(saved, []byte(mark)) {
			units := make([]uint16, len(saved)/2)
			binary.Read(bytes.NewReader(saved), order, units)
			saved = []byte(string(utf16.Decode(units)))
		}
	}
	return strings.TrimPrefix(string(saved), "\ufeff")
}

func buildForProcfile(command string, all []listing, output string) error {
	programs := keep(all, func(p listing) bool { return p.Name == "main" })
	if compiled := withoutGoRun(command, programs); compiled != command {
		command = compiled
		if err := os.WriteFile(filepath.Join(output, "Procfile"), []byte("web: "+command+"\n"), 0o644); err != nil {
			return err
		}
	}
	targets, err := targetsOf(command, programs, all)
	if err != nil {
		return err
	}
	for target, program := range targets {
		if err := buildProgram(program, filepath.Join(output, target)); err != nil {
			return err
		}
	}
	return nil
}

// There is no Go where the server runs.
func withoutGoRun(command string, programs []listing) string {
	return goRun.ReplaceAllStringFunc(command, func(found string) string {
		named := strings.Fields(found)[2]
		folder, _ := filepath.Abs(named)
		if strings.HasSuffix(named, ".go") {
			folder = filepath.Dir(folder)
		}
		for _, program := range programs {
			if program.Dir == folder || program.ImportPath == named {
				return "./bin/" + program.executable()
			}
		}
		return found
	})
}

// Each path in the output, and the program that goes there.
func targetsOf(command string, programs, all []listing) (map[string]listing, error) {
	targets := map[string]listing{}
	words := slices.DeleteFunc(word.FindAllString(command, -1), func(w string) bool {
		return w == "exec" || strings.Contains(w, "=")
	})
	for _, w := range words {
		for _, program := range programs {
			if target := placeOf(w); target != "" && filepath.Base(w) == program.executable() {
				targets[target] = program
			}
		}
	}
	if len(targets) > 0 {
		return targets, nil
	}
	if len(words) > 0 && placeOf(words[0]) != "" {
		server, err := chooseServer(all)
		if err == nil && server == nil {
			err = errors.New("The Procfile runs " + words[0] + ", but no package main of the source is a server.")
		}
		if err != nil {
			return nil, err
		}
		return map[string]listing{placeOf(words[0]): *server}, nil
	}
	// A script may run any of them, and finds them where Heroku puts them.
	for _, program := range programs {
		targets["bin/"+program.executable()] = program
	}
	return targets, nil
}

// Where a program must be for this word to run it. Empty if the word means something else.
func placeOf(w string) string {
	if !strings.Contains(w, "/") {
		if _, err := exec.LookPath(w); err == nil || w == "cd" {
			return ""
		}
		w = "bin/" + w
	}
	// An executable that came with the source is stale, and may be for another system.
	content, err := os.ReadFile(w)
	isFree := errors.Is(err, os.ErrNotExist) || bytes.Contains(content, []byte{0})
	if !isFree || !filepath.IsLocal(w) {
		return ""
	}
	return filepath.Clean(w)
}
