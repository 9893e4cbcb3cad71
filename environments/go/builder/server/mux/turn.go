// Runs the calls in turn, one at a time, and returns those that wait behind a slow one.

package mux

import (
	"runtime"
	"sync"
	"time"
)

const slowCall = 3 * time.Millisecond

type turn struct {
	unwritten *unwritten

	mutex   sync.Mutex
	waiting queue
	wake    chan struct{}
	began   time.Duration // By clock, or 0 if no call runs.
	isSlow  bool
	timer   *time.Timer
	timed   bool
}

func (t *turn) add(calls []*call) {
	if len(calls) > 0 && !t.enqueue(calls) {
		giveBack(calls, t.unwritten)
	}
}

func (t *turn) enqueue(calls []*call) (taken bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.isSlow {
		return false
	}
	if t.wake == nil {
		t.start()
	}
	t.waiting.push(calls)
	notify(t.wake)
	return true
}

func (t *turn) start() {
	// With one thread, the timer would fire only when Go preempts the handler, after 10 to 20 ms.
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
	t.wake = make(chan struct{}, 1)
	t.timer, t.timed = time.AfterFunc(slowCall, t.check), true
	go t.work()
}

func (t *turn) work() {
	// The link with an answer that must be written before another call begins.
	var owed *link
	// Only runtime.Goexit in a handler ends the loop.
	defer func() {
		if owed != nil {
			owed.flush()
		}
		go t.work()
	}()
	lent := new(buffers)
	for {
		now := clock()
		c := t.next(now)
		if c == nil {
			t.unwritten.write()
			<-t.wake
			continue
		}
		if c.flags&flagAnnounce != 0 {
			c.announce()
		}
		if owed != nil {
			owed.flush()
			owed = nil
		}
		if c.flags&flagUnrepeatable != 0 {
			owed = c.link
		}
		t.unwritten.writeIfOld(now)
		c.run(lent)
	}
}

// Ends the last call's turn, and gives it to the next, if there is one.
func (t *turn) next(now time.Duration) *call {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.began, t.isSlow = 0, false
	if t.waiting.isEmpty() {
		return nil
	}
	t.began = now
	if !t.timed {
		t.timed = true
		t.timer.Reset(slowCall)
	}
	return t.waiting.pop()
}

// The timer is not reset for each call. When it fires, it is set for the call that runs then.
func (t *turn) check() {
	t.mutex.Lock()
	left := t.began + slowCall - clock()
	t.timed = t.began != 0 && left > 0
	if t.timed {
		t.timer.Reset(left)
	}
	if t.timed || t.began == 0 {
		t.mutex.Unlock()
		return
	}
	t.isSlow = true
	waiting := t.waiting.popAll()
	t.mutex.Unlock()
	giveBack(waiting, t.unwritten)
}
