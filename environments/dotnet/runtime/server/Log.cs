// Starts each printed line with its request id and level. docs/environments.md has the format.
using System.Text;

namespace Fissile;

static class Log
{
    private const string Unknown = "-";

    /// <summary>What a call leaves running may go on to work for others.</summary>
    private const int LingerMilliseconds = 1000;

    private static readonly AsyncLocal<Request?> Call = new();
    private static bool hasConsole;
    private static volatile bool isMarked;

    /// <summary>That of the record which this thread is printing.</summary>
    [ThreadStatic] private static string? level;

    /// <summary>The line that is written in part. Both streams may be one pipe.</summary>
    private static (Writer Writer, string Id)? open;

    /// <summary>The slow part of <see cref="Mark"/>, which can be done before a load.</summary>
    public static void TakeConsole()
    {
        if (hasConsole) return;
        hasConsole = true;
        Console.SetOut(new Writer(Console.OpenStandardOutput));
        Console.SetError(new Writer(Console.OpenStandardError));
    }

    public static void Mark()
    {
        TakeConsole();
        isMarked = true;
    }

    /// <summary>Holds for the calling async method, and for all that it starts.</summary>
    public static void BeginCall(Request request) => Call.Value = request;

    public static void Error(string text) => Record(Console.Error, "error", text);

    public static void Record(TextWriter writer, string ownLevel, string text)
    {
        level = ownLevel;
        try
        {
            writer.WriteLine(text);
        }
        finally
        {
            level = null;
        }
    }

    private static string RequestId()
    {
        if (Call.Value is not Request request) return Unknown;
        if (Environment.TickCount64 - request.EndedAt > LingerMilliseconds) return Unknown;
        return request["X-Fission-Request-Id"] is { Length: > 0 and <= 192 } id
            && !id.AsSpan().ContainsAnyExceptInRange('!', '~') ? id : Unknown;
    }

    private static string Marked(Writer writer, string text)
    {
        string id = RequestId();
        bool goesOn = open == (writer, id), isWhole = text.EndsWith('\n');
        if (!goesOn) open?.Writer.Send("\n");
        open = isWhole ? null : (writer, id);
        string[] lines = text.Split('\n');
        for (int index = goesOn ? 1 : 0; index < lines.Length - (isWhole ? 1 : 0); index++)
        {
            string own = level is null ? Unknown : index > 0 ? "+" : level;
            lines[index] = MarkedLine(lines[index], id, own);
        }
        return string.Join('\n', lines);
    }

    private static string MarkedLine(string line, string id, string level)
    {
        if (id == Unknown && level == Unknown) return line;
        return line.StartsWith("{\"", StringComparison.Ordinal) && id.IndexOfAny(['"', '\\']) < 0
            ? $"{{\"fissile\":\"{id} {level}\",{line[1..]}"
            : $"[fissile {id} {level}] {line}";
    }

    private sealed class Writer(Func<Stream> openStream) : TextWriter
    {
        /// <summary>It keeps half of a surrogate pair until the other half comes.</summary>
        private readonly Encoder encoder = System.Text.Encoding.UTF8.GetEncoder();
        private Stream? stream;

        public override Encoding Encoding { get; } = new UTF8Encoding(false);

        public override void Write(char value) => Write(value.ToString());

        public override void Write(char[] buffer, int index, int count) =>
            Write(new string(buffer, index, count));

        public override void WriteLine(string? value) => Write(value + NewLine);

        public override void Write(string? value)
        {
            if (string.IsNullOrEmpty(value)) return;
            // .NET takes this lock for a write to either stream, so another one could deadlock.
            lock (Console.Out) Send(isMarked ? Marked(this, value) : value);
        }

        public void Send(string text)
        {
            byte[] bytes = new byte[encoder.GetByteCount(text, flush: false)];
            encoder.GetBytes(text, bytes, flush: false);
            (stream ??= openStream()).Write(bytes);
        }
    }
}
