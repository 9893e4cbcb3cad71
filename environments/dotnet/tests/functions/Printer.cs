// The function that log_conformance.py describes.
using Fission.DotNet.Common;

public class Printer
{
    public async Task<string> Execute(FissionHttpContext context, ILogger logger)
    {
        string Text(string name) => (string)context.Arguments[name];

        switch (Text("do"))
        {
            case "say":
                Console.WriteLine(Text("text"));
                break;
            case "part":
                Console.Write(Text("text"));
                break;
            case "characters":
                foreach (char character in Text("text")) Console.Error.Write(character);
                Console.Error.WriteLine(1);
                break;
            case "levels":
                logger.LogDebug("one");
                logger.LogInformation("two");
                logger.LogWarning("three");
                logger.LogCritical("four");
                break;
            case "record":
                logger.LogWarning(Text("text"));
                break;
            case "wait":
                Console.WriteLine($"before {Text("name")}");
                File.WriteAllText(Text("mark"), "");
                while (!File.Exists(Text("until"))) await Task.Delay(5);
                await Task.Run(() => Console.Error.WriteLine($"after {Text("name")}"));
                break;
            case "fail":
                throw new InvalidOperationException("on purpose");
        }
        return "done";
    }
}
