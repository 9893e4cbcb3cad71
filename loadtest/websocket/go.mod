module websocket

go 1.20
