// Waits for a socket through an epoll descriptor that Go's poller watches in its place.
//
// Go watches a descriptor for input and for room, always. Given the socket itself, it would wake the
// process whenever the router reads an answer.

package mux

import (
	"os"
	"syscall"
)

type poller struct {
	descriptor int
	file       *os.File
	raw        syscall.RawConn
}

func (p *poller) open() (err error) {
	if p.descriptor, err = syscall.EpollCreate1(syscall.EPOLL_CLOEXEC); err != nil {
		return err
	}
	// Go polls only files that do not block.
	syscall.SetNonblock(p.descriptor, true)
	p.file = os.NewFile(uintptr(p.descriptor), "epoll")
	p.raw, err = p.file.SyscallConn()
	return err
}

func (p *poller) watch(socket int, events uint32) error {
	return syscall.EpollCtl(p.descriptor, syscall.EPOLL_CTL_ADD, socket, &syscall.EpollEvent{Events: events})
}

func (p *poller) forget(socket int) {
	syscall.EpollCtl(p.descriptor, syscall.EPOLL_CTL_DEL, socket, nil)
}

// Makes an attempt at once, and again after each event, until one succeeds.
func (p *poller) retry(attempt func(uintptr) bool) error { return p.raw.Read(attempt) }

func (p *poller) close() { p.file.Close() }
