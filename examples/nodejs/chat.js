// Passes each WebSocket message on to every client of the instance.
module.exports = (ws, clients) => {
  // An ordinary request comes as (context, callback).
  if (typeof clients === "function") return clients(426, "Connect with a WebSocket.\n");
  ws.on("message", (data, binary) => {
    for (const client of clients) client.send(data, { binary });
  });
};
