// Package inherited takes what the launcher hands over, before other code can pass it to a child.
//
// Of the packages whose imports are initialized, Go initializes the first by path. This one sorts
// before "os" and does not import it, so it precedes every package that uses os or os/exec.
package inherited

import (
	"strconv"
	"syscall"
)

// A Descriptor is an open file whose number came in a variable.
type Descriptor struct {
	Variable string
	Value    string // Empty if the variable was not set.
	Number   int
	Err      error
}

var (
	Listener   = takeDescriptor("FISSILE_LISTEN_FD")
	Ready      = takeDescriptor("FISSILE_READY_FD")
	EntryPoint = take("FISSILE_ENTRY_POINT")
	CallKey    = take("FISSILE_CALL_KEY")
	LogMarks   = take("FISSILE_LOG_MARKS") == "1"
)

func take(variable string) string {
	value, _ := syscall.Getenv(variable)
	syscall.Unsetenv(variable)
	return value
}

func takeDescriptor(variable string) Descriptor {
	d := Descriptor{Variable: variable, Value: take(variable)}
	if d.Value == "" {
		return d
	}
	if d.Number, d.Err = strconv.Atoi(d.Value); d.Err != nil {
		return d
	}
	// Checked now, because a file that the function opens could take a number that is free.
	if d.Err = syscall.Fstat(d.Number, new(syscall.Stat_t)); d.Err == nil {
		syscall.CloseOnExec(d.Number)
	}
	return d
}
