// Runs the calls that begin at once.
//
// A goroutine for each call would wake a thread and grow a stack for each. Here one worker takes
// call after call, and while more remain, one other is kept runnable. Go runs that one when a
// handler blocks or a core is free, so calls that wait or compute still get a goroutine each.

package mux

import "sync"

const maxIdleWorkers = 256

type pool struct {
	unwritten *unwritten

	mutex   sync.Mutex
	waiting queue
	idle    []chan struct{}
	waking  bool // Whether a worker is runnable and has yet to look at the queue.
}

func (p *pool) add(calls []*call) {
	if len(calls) == 0 {
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.waiting.push(calls)
	p.wakeWorker()
}

func (p *pool) wakeWorker() {
	if p.waking {
		return
	}
	p.waking = true
	if last := len(p.idle) - 1; last >= 0 {
		notify(p.idle[last])
		p.idle = p.idle[:last]
	} else {
		go p.work()
	}
}

func (p *pool) work() {
	// A handler may end this goroutine with runtime.Goexit.
	defer p.unwritten.write()
	wake, lent := make(chan struct{}, 1), new(buffers)
	for {
		p.mutex.Lock()
		p.waking = false
		p.runWaiting(lent)
		stays := len(p.idle) < maxIdleWorkers
		if stays {
			p.idle = append(p.idle, wake)
		}
		p.mutex.Unlock()
		if !stays {
			return
		}
		p.unwritten.write()
		<-wake
	}
}

// The mutex is held on entry and on return.
func (p *pool) runWaiting(lent *buffers) {
	for !p.waiting.isEmpty() {
		c := p.waiting.pop()
		// If this call blocks, another worker must begin the rest and write the answers so far.
		if !p.waiting.isEmpty() || !p.unwritten.isEmpty() {
			p.wakeWorker()
		}
		p.mutex.Unlock()
		p.unwritten.writeIfOld(clock())
		c.run(lent)
		p.mutex.Lock()
	}
}
