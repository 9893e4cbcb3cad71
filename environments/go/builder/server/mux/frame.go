// The frames of the protocol.

package mux

import "encoding/binary"

const (
	headerSize   = 16
	maxPayload   = 1 << 20
	maxHeadSize  = 64 << 10
	maxHeadLines = 128
	firstWindow  = 256 << 10
)

type frameType byte

const (
	frameConstants frameType = iota + 1
	frameCall
	frameWindow
	frameCancel
	frameAnswer
	frameData
	frameTrailers
	frameReset
	frameReturn
	frameBegin
)

const (
	flagInTurn       = 1
	flagUnrepeatable = 2
	flagAnnounce     = 4

	flagEnd = 1
)

type frameHeader struct {
	length, call, count uint32
	kind                frameType
	flags               byte
	status              uint16
}

func parseFrameHeader(data []byte) frameHeader {
	return frameHeader{
		length: binary.LittleEndian.Uint32(data),
		call:   binary.LittleEndian.Uint32(data[4:]),
		count:  binary.LittleEndian.Uint32(data[8:]),
		kind:   frameType(data[12]),
		flags:  data[13],
	}
}

func (h frameHeader) appendTo(out []byte) []byte {
	out = binary.LittleEndian.AppendUint32(out, h.length)
	out = binary.LittleEndian.AppendUint32(out, h.call)
	out = binary.LittleEndian.AppendUint32(out, h.count)
	return append(out, byte(h.kind), h.flags, byte(h.status), byte(h.status>>8))
}

func (h frameHeader) isValidFromRouter() bool {
	switch h.kind {
	case frameConstants:
		return h.length <= maxHeadSize
	case frameCall:
		return h.length <= maxPayload && h.count <= h.length
	case frameWindow, frameCancel:
		return h.length == 0
	}
	return false
}

func (h frameHeader) endsCall() bool {
	return h.flags&flagEnd != 0 ||
		h.kind == frameTrailers || h.kind == frameReset || h.kind == frameReturn
}
