// Keeps a busy link from waking sysmon, the thread with which Go preempts goroutines.
//
// sysmon sleeps when the process is idle, as it is after each batch. The next ordinary system call
// wakes it, and it then polls every 20 µs, which costs more than a small batch does. A raw system
// call lets it sleep, but it must wake in time to preempt a handler that computes. It never sleeps
// past a timer, so raw calls are made only while a timer is pending.

package mux

import (
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

const (
	heartbeat = 10 * time.Millisecond
	// With fewer system calls than this in one heartbeat, the timer would cost more than it saves.
	busyTransfers = 32
)

var (
	// At busyTransfers the first timer is set. Each beat then expects as many again.
	transfers atomic.Int64
	isBeating atomic.Bool
)

func transfer(trap uintptr, descriptor int, data unsafe.Pointer, size int) (int, syscall.Errno) {
	if transfers.Add(1) == busyTransfers {
		time.AfterFunc(heartbeat, beat)
	}
	for {
		var count uintptr
		var errno syscall.Errno
		if isBeating.Load() {
			count, _, errno = syscall.RawSyscall(trap, uintptr(descriptor), uintptr(data), uintptr(size))
		} else {
			count, _, errno = syscall.Syscall(trap, uintptr(descriptor), uintptr(data), uintptr(size))
		}
		if errno != syscall.EINTR {
			return int(count), errno
		}
	}
}

func beat() {
	isBusy := transfers.Load() >= 2*busyTransfers
	isBeating.Store(isBusy)
	if isBusy {
		addBallast()
		transfers.Store(busyTransfers)
		time.AfterFunc(heartbeat, beat)
	} else {
		transfers.Store(0)
	}
}
