// How the runtime hands a request to a context, which asks only for the parts that are read.
namespace Fission.DotNet.Common;

internal interface IRequest
{
    string Path { get; }
    string? this[string header] { get; }

    Stream Body();
    Dictionary<string, object> Query();
    Dictionary<string, string> Headers();
    Dictionary<string, string> Parameters();
}
