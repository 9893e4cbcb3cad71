// What the function does, on Kestrel with no routing or logging. The argument is the Unix socket.
using System.Text;
using System.Text.Json;

var download = Encoding.ASCII.GetBytes(new string('x', 102_400));

var builder = WebApplication.CreateEmptyBuilder(new());
builder.WebHost.UseKestrelCore().ConfigureKestrel(kestrel =>
{
    kestrel.AddServerHeader = false;
    kestrel.Limits.KeepAliveTimeout = TimeSpan.FromHours(1);
    kestrel.ListenUnixSocket(args[0]);
});
builder.WebHost.UseSockets(sockets =>
{
    sockets.Backlog = 4096;
    // On one core, handing a request to another thread gains nothing.
    sockets.UnsafePreferInlineScheduling = true;
});

var app = builder.Build();
app.Run(async context =>
{
    var (request, response) = (context.Request, context.Response);
    var task = request.Query["task"].ToString();
    var caller = request.Headers["X-Caller"].ToString();
    switch (task)
    {
        case "upload":
            using (var reader = new StreamReader(request.Body))
            {
                var received = (await reader.ReadToEndAsync()).Length;
                await SendJson(response, new { task, caller, received });
            }
            return;
        case "download":
            await Send(response, "application/octet-stream", download);
            return;
        case "wait":
            await Task.Delay(10);
            break;
    }
    await SendJson(response, new { task, caller });
});
app.Run();

static ValueTask SendJson<T>(HttpResponse response, T answer) =>
    Send(response, "application/json", JsonSerializer.SerializeToUtf8Bytes(answer));

static ValueTask Send(HttpResponse response, string type, byte[] body)
{
    response.ContentType = type;
    response.ContentLength = body.Length;
    return response.Body.WriteAsync(body);
}
