// What the executor talks to: health, specialization, and then the function.
using System.Collections.Concurrent;
using System.Net;

namespace Fissile;

sealed class Runtime(string codeFolder, string? loadKey, bool shared)
{
    /// <summary>By UID when shared. Otherwise the only function is under "".</summary>
    private readonly ConcurrentDictionary<string, Function> functions = new();

    /// <summary>Loads run one at a time, because they change the process's variables.</summary>
    private readonly SemaphoreSlim loading = new(1);

    private readonly Secret? bearer = loadKey is null ? null : new($"Bearer {loadKey}");

    /// <summary>What routers prove themselves with, once a load has brought it.</summary>
    private volatile Secret? callKey;

    public bool HasKey => callKey is not null;

    public bool OpensLink(HttpRequest http) =>
        http.LinkKey is not null && callKey?.Matches(http.LinkKey) == true;

    public Task<Response> Handle(HttpRequest http)
    {
        Request request = http.Request;
        bool isLoad = request.Path is "/specialize" or "/v2/specialize";
        if (isLoad) return Specialize(request, http.Peer);
        // The function is looked up first, so that a load cannot come between the check and it.
        Function? function = FunctionOf(request);
        if (callKey?.Matches(http.CallKey) != false) return Call(function, request);
        return Task.FromResult(request is { Method: "GET", Path: "/healthz" }
            ? Response.Text(200, "OK\n")
            : Response.Text(403, "Only a router may call this instance.\n"));
    }

    /// <summary>For a request that is known to come from a router.</summary>
    public Task<Response> Call(Request request) => Call(FunctionOf(request), request);

    private Task<Response> Call(Function? function, Request request)
    {
        if (function is not null) return function.Call(request);
        string uid = UidOf(request);
        string which = shared ? $" with the UID \"{uid}\" (X-Fission-Function-Uid)" : "";
        return Task.FromResult(request.Path == "/healthz" && uid == ""
            ? Response.Text(200, "OK\n")
            : Response.Text(503, $"No function{which} is loaded.\n"));
    }

    private Function? FunctionOf(Request request) =>
        functions.TryGetValue(UidOf(request), out Function? function) ? function : null;

    private string UidOf(Request request) => shared ? request["X-Fission-Function-Uid"] ?? "" : "";

    private async Task<Response> Specialize(Request request, IPAddress peer)
    {
        await loading.WaitAsync();
        try
        {
            Authorize(request, peer);
            if (request.Method != "POST") throw new Refusal(405, "Specializing needs POST.");
            int version = request.Path == "/specialize" ? 1 : 2;
            byte[] body = request.Content?.ToArray() ?? [];
            var specialization = Specialization.Parse(body, version, codeFolder);
            if (specialization.Command is Command command) return GiveWay(command, specialization);
            Install(specialization);
            Response loaded = Response.Text(200, "Loaded.\n").With("X-Fissile-Variables", "set");
            return specialization.Key == "" ? loaded : loaded.With("X-Fissile-Offers", "key, mux");
        }
        catch (Refusal refusal)
        {
            return refusal.Response;
        }
        finally
        {
            loading.Release();
        }
    }

    private void Authorize(Request request, IPAddress peer)
    {
        if (bearer is null)
        {
            if (peer.IsIPv4MappedToIPv6) peer = peer.MapToIPv4();
            if (IPAddress.Loopback.Equals(peer) || IPAddress.IPv6Loopback.Equals(peer)) return;
            throw new Refusal(403, "Without a key, only the pod's own fetcher may specialize.");
        }
        if (!bearer.Matches(request["Authorization"]))
        {
            throw new Refusal(401, "Specializing needs the instance's key as a bearer token.");
        }
    }

    private Response GiveWay(Command command, Specialization specialization)
    {
        if (shared)
        {
            throw new Refusal(400, "A Procfile's server needs an instance to itself, so its "
                + "environment cannot be infinite.");
        }
        if (!functions.IsEmpty) throw new Refusal(400, "A function is already loaded.");
        if (!Directory.Exists(command.Folder))
        {
            throw new Refusal(500, $"The command's folder \"{command.Folder}\" does not exist.");
        }
        Variables.Exchange(specialization.Variables);
        Response loaded = Response.Text(200, "Loaded.\n").With("X-Fissile-Variables", "set");
        loaded.Successor = command;
        return loaded.With("X-Fissile-Offers", "command");
    }

    private void Install(Specialization specialization)
    {
        if (!shared && !functions.IsEmpty) throw new Refusal(400, "A function is already loaded.");
        if (shared && specialization.Uid == "")
        {
            throw new Refusal(400, "A shared runtime needs \"FunctionMetadata.uid\".");
        }
        if (specialization.LogMarks) Log.Mark();
        Dictionary<string, string?> before = Variables.Exchange(specialization.Variables);
        try
        {
            Package package = Package.Open(specialization);
            Library.Class found = EntryPoint.Find(package.Libraries, specialization.EntryPoint);
            Type type = new FunctionLibraries(package.Libraries, found.Library).TypeOf(found);
            if (!shared) package.Enter();
            var function = new Function(type, package.Folder);
            if (specialization.Key != "") callKey = new Secret(specialization.Key);
            functions[shared ? specialization.Uid : ""] = function;
        }
        catch (Exception error)
        {
            Variables.Exchange(before);
            string report = error is LoadError ? error.Message : ErrorReport.Of(error);
            Log.Error(report);
            throw new Refusal(500, report);
        }
    }
}
