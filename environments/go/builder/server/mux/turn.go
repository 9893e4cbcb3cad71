// Runs the calls in turn, one at a time, and returns those that wait behind a slow one.

package mux

import (
	"os"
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
	current *call
	isOver  bool // Whether the current call has ended, though its handler has not returned.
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

// Read before the function's own code can choose a number.
var hasOneThreadByDefault = os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) == 1

func (t *turn) start() {
	// With one thread, the timer would fire only when Go preempts the handler, after 10 to 20 ms.
	if hasOneThreadByDefault && runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
	t.wake = make(chan struct{}, 1)
	t.timer, t.timed = time.AfterFunc(slowCall, t.check), true
	go t.work(nil)
}

// The owed link has an answer that must be written before another call begins.
func (t *turn) work(owed *link) {
	var c *call
	// A handler may end this goroutine with runtime.Goexit.
	defer func() { t.free(c, true) }()
	lent := new(buffers)
	for {
		now := clock()
		next, isReplaced := t.next(c, now)
		if isReplaced {
			t.unwritten.write()
			return
		}
		c = next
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
		}
		owed = c.owedLink()
		t.unwritten.writeIfOld(now)
		c.run(lent)
	}
}

func (c *call) owedLink() *link {
	if c.flags&flagUnrepeatable != 0 {
		return c.link
	}
	return nil
}

// Takes the turn from a call that has ended and keeps its worker. A handler that is likely to return
// at once is left the rest of its time, which saves a goroutine.
func (t *turn) free(c *call, atOnce bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.current != c {
		return
	}
	t.isOver = true
	if atOnce || t.isSlow {
		t.replaceWorker()
	}
}

// The caller holds the mutex.
func (t *turn) replaceWorker() {
	go t.work(t.current.owedLink())
	t.clear()
}

func (t *turn) clear() { t.current, t.began, t.isOver, t.isSlow = nil, 0, false, false }

// Ends the last call's turn, and gives it to the next, if there is one.
func (t *turn) next(last *call, now time.Duration) (next *call, isReplaced bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.current != last {
		return nil, true
	}
	t.clear()
	if t.waiting.isEmpty() {
		return nil, false
	}
	t.began = now
	if !t.timed {
		t.timed = true
		t.timer.Reset(slowCall)
	}
	t.current = t.waiting.pop()
	return t.current, false
}

// The timer is not reset for each call. When it fires, it is set for the call that runs then.
func (t *turn) check() {
	t.mutex.Lock()
	left := t.began + slowCall - clock()
	t.timed = t.began != 0 && left > 0
	if t.timed {
		t.timer.Reset(left)
	} else if t.isOver {
		t.replaceWorker()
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
