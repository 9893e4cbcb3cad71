// Reads and writes a link's socket.

package mux

import (
	"io"
	"net"
	"sync"
	"syscall"
	"unsafe"
)

type socket struct {
	descriptor int
	input      poller
	room       poller // Opened when the socket is first full.
	shutOnce   sync.Once
}

// The socket lives on when the connection is closed.
func newSocket(connection net.Conn) (*socket, error) {
	raw, err := connection.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied uintptr
	errno := syscall.EBADF
	raw.Control(func(original uintptr) {
		copied, _, errno = syscall.RawSyscall(syscall.SYS_FCNTL, original, syscall.F_DUPFD_CLOEXEC, 0)
	})
	if errno != 0 {
		return nil, errno
	}
	s := &socket{descriptor: int(copied)}
	if err = s.input.open(); err == nil {
		err = s.input.watch(s.descriptor, syscall.EPOLLIN)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *socket) read(into []byte) (count int, err error) {
	err = s.input.retry(func(uintptr) bool {
		var errno syscall.Errno
		count, errno = transfer(syscall.SYS_READ, s.descriptor, unsafe.Pointer(&into[0]), len(into))
		return errno != syscall.EAGAIN
	})
	if err == nil && count <= 0 {
		err = io.EOF
	}
	return count, err
}

// What remains to be written: frames, and then the payload of the last of them.
type output struct{ frames, body []byte }

func (o output) isEmpty() bool { return len(o.frames)+len(o.body) == 0 }

// A full socket is no error.
func (s *socket) writeWhatFits(o *output) error {
	for !o.isEmpty() {
		parts := [...]syscall.Iovec{{Base: unsafe.SliceData(o.frames)}, {Base: unsafe.SliceData(o.body)}}
		parts[0].SetLen(len(o.frames))
		parts[1].SetLen(len(o.body))
		count, errno := transfer(syscall.SYS_WRITEV, s.descriptor, unsafe.Pointer(&parts), len(parts))
		switch {
		case errno == syscall.EAGAIN:
			return nil
		case errno != 0:
			return errno
		case count > len(o.frames):
			o.frames, o.body = nil, o.body[count-len(o.frames):]
		default:
			o.frames = o.frames[count:]
		}
	}
	return nil
}

func (s *socket) write(o output) error {
	if err := s.writeWhatFits(&o); err != nil || o.isEmpty() {
		return err
	}
	return s.writeAsRoomComes(o)
}

func (s *socket) writeAsRoomComes(o output) (err error) {
	if s.room.file == nil {
		err = s.room.open()
	}
	if err == nil {
		err = s.room.watch(s.descriptor, syscall.EPOLLOUT)
	}
	if err != nil {
		return err
	}
	defer s.room.forget(s.descriptor)
	if failure := s.room.retry(func(uintptr) bool {
		err = s.writeWhatFits(&o)
		return err != nil || o.isEmpty()
	}); failure != nil {
		return failure
	}
	return err
}

// Ends reads and writes, also those that wait. Any goroutine may call it at any time.
func (s *socket) shutDown() {
	s.shutOnce.Do(func() { syscall.Shutdown(s.descriptor, syscall.SHUT_RDWR) })
}

// Nobody may be reading or writing. Later writes fail.
func (s *socket) close() {
	s.shutDown()
	s.input.close()
	s.room.close()
	syscall.Close(s.descriptor)
	s.descriptor = -1
}
