// The calls that wait to begin.

package mux

type queue struct {
	calls []*call
	first int
}

func (q *queue) isEmpty() bool { return q.first == len(q.calls) }

func (q *queue) push(calls []*call) {
	if q.first > len(q.calls)/2 {
		kept := copy(q.calls, q.calls[q.first:])
		emptied(q.calls[kept:])
		q.calls, q.first = q.calls[:kept], 0
	}
	q.calls = append(q.calls, calls...)
}

func (q *queue) pop() *call {
	c := q.calls[q.first]
	q.calls[q.first] = nil
	q.first++
	return c
}

func (q *queue) popAll() []*call {
	calls := q.calls[q.first:]
	*q = queue{}
	return calls
}

// Keeps the slice's memory, and lets go of what it pointed to.
func emptied[T any](pointers []*T) []*T {
	for i := range pointers {
		pointers[i] = nil
	}
	return pointers[:0]
}
