package main

import (
	"bufio"
	"fmt"
	"io"
)

const (
	finalBinary = 0x82
	masked      = 0x80
	// The most that fits the second byte of a frame.
	maxPayload = 125
)

// appendFrame appends a message. A client gives a mask of four bytes, and a server none.
func appendFrame(frame, payload, mask []byte) []byte {
	length := byte(len(payload))
	if mask != nil {
		length |= masked
	}
	frame = append(append(append(frame, finalBinary, length), mask...), payload...)
	applyMask(frame[len(frame)-len(payload):], mask)
	return frame
}

// readFrame returns the next message, which is valid until the reader is used again.
func readFrame(reader *bufio.Reader) ([]byte, error) {
	head, err := reader.Peek(2)
	if err != nil {
		return nil, err
	}
	start, length := 2, int(head[1]&^masked)
	if head[0] != finalBinary || length > maxPayload {
		return nil, fmt.Errorf("a frame that starts with %x is no short binary message", head)
	}
	if head[1]&masked != 0 {
		start += 4
	}
	frame, err := reader.Peek(start + length)
	if err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	applyMask(frame[start:], frame[2:start])
	_, err = reader.Discard(len(frame))
	return frame[start:], err
}

func applyMask(payload, mask []byte) {
	if len(mask) == 0 {
		return
	}
	for i := range payload {
		payload[i] ^= mask[i%4]
	}
}
