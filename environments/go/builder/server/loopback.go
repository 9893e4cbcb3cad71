// Gives the connections of a Unix socket addresses, because handlers expect a host and a port.

package server

import "net"

type loopbackListener struct{ *net.UnixListener }

func (l loopbackListener) Accept() (net.Conn, error) {
	connection, err := l.AcceptUnix()
	if err != nil {
		return nil, err
	}
	return loopbackConn{connection}, nil
}

type loopbackConn struct{ *net.UnixConn }

func (loopbackConn) LocalAddr() net.Addr    { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (c loopbackConn) RemoteAddr() net.Addr { return c.LocalAddr() }
