// The function of `call-csharp`.
using Fission.DotNet.Common;

public class MyFunction
{
    static readonly byte[] Download = System.Text.Encoding.ASCII.GetBytes(new string('x', 102_400));

    public async ValueTask<object> Execute(FissionContext context)
    {
        var task = (string)context.Arguments["task"];
        var caller = ((FissionHttpContext)context).Headers["X-Caller"];
        switch (task)
        {
            case "upload":
                return new { task, caller, received = (await context.ContentAsString()).Length };
            case "download":
                return new MemoryStream(Download, writable: false);
            case "wait":
                await Task.Delay(10);
                break;
        }
        return new { task, caller };
    }
}
