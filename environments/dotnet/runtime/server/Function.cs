// A loaded function: checks its class once, then makes an instance and calls it for each request.
using System.ComponentModel.DataAnnotations;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;
using Fission.DotNet.Common;
using Microsoft.Extensions.DependencyInjection;

namespace Fissile;

sealed class Function
{
    private const BindingFlags Unwrapped = BindingFlags.DoNotWrapExceptions;
    private const BindingFlags AnyStatic = BindingFlags.Static | BindingFlags.Public
        | BindingFlags.NonPublic | BindingFlags.FlattenHierarchy;

    private readonly AssemblyLoadContext libraries;
    private readonly MethodInfo execute;
    private readonly Func<Request, object>[] arguments;
    private readonly CorsPolicy cors = new();
    private readonly ServiceProvider? services;
    private readonly Func<IServiceProvider?, object?> create;

    public Function(Type type, string folder)
    {
        libraries = AssemblyLoadContext.GetLoadContext(type.Assembly)!;
        using var reflection = libraries.EnterContextualReflection();
        execute = FindExecute(type);
        arguments = [.. execute.GetParameters().Select(p => Arguments.For(p, folder)!)];
        RuntimeHelpers.RunClassConstructor(type.TypeHandle);
        Hook<ICorsPolicy>(type, "SetCorsPolicy")?.Invoke(cors);

        if (Hook<IServiceCollection>(type, "ConfigureServices") is { } configure)
        {
            var collection = new ServiceCollection();
            configure(collection);
            services = collection.BuildServiceProvider();
        }
        create = execute.IsStatic ? _ => null : Constructor(type, injected: services is not null);
    }

    public async Task<Response> Call(Request request)
    {
        if (request.Method == "OPTIONS") return cors.Preflight(request);
        Log.BeginCall(request);
        Response response;
        try
        {
            response = await Execute(request);
        }
        catch (Exception error)
        {
            Log.Error(ErrorReport.Of(error));
            response = Failure(error);
        }
        request.EndedAt = Environment.TickCount64;
        return cors.Allow(request, response);
    }

    /// <summary>Other messages may hold secrets, and a 4xx is never retried.</summary>
    private static Response Failure(Exception error) =>
        error is ValidationException || error.Data.Contains(BodyText.Malformed)
            ? Response.Text(400, error.Message)
            : Response.InternalError();

    private async Task<Response> Execute(Request request)
    {
        using var reflection = libraries.EnterContextualReflection();
        IServiceScope? scope = services?.CreateScope();
        object? instance = null;
        try
        {
            instance = create(scope?.ServiceProvider);
            object[] values = new object[arguments.Length];
            for (int index = 0; index < values.Length; index++)
            {
                values[index] = arguments[index](request);
            }
            return await Result.Of(execute.Invoke(instance, Unwrapped, null, values, null));
        }
        finally
        {
            await Dispose(instance);
            await Dispose(scope);
        }
    }

    private static ValueTask Dispose(object? value)
    {
        if (value is IAsyncDisposable disposable) return disposable.DisposeAsync();
        (value as IDisposable)?.Dispose();
        return default;
    }

    private static MethodInfo FindExecute(Type type)
    {
        MethodInfo[] usable = Array.FindAll(type.GetMethods(), method =>
            method.Name == "Execute" && !method.ContainsGenericParameters
            && method.GetParameters().All(p => Arguments.For(p, "") is not null));
        MethodInfo execute = usable.MaxBy(method => method.GetParameters().Length)
            ?? throw new LoadError(
                $"The class {type} needs a public method Execute(FissionContext) or "
                + "Execute(FissionContext, ILogger), with the types of Fission.DotNet.Common.");
        if (execute.ReturnType == typeof(void)
            && execute.IsDefined(typeof(AsyncStateMachineAttribute)))
        {
            throw new LoadError(
                $"{type}.Execute is async void, so it cannot be awaited. Let it return a Task.");
        }
        return execute;
    }

    private static Action<T>? Hook<T>(Type type, string name)
    {
        if (type.GetMethod(name, AnyStatic, [typeof(T)]) is MethodInfo method)
        {
            return value => method.Invoke(null, Unwrapped, null, [value], null);
        }
        if (type.GetMember(name, AnyStatic | BindingFlags.Instance).Length == 0) return null;
        throw new LoadError($"{type}.{name} must be static and take one {typeof(T).Name}.");
    }

    private static Func<IServiceProvider?, object?> Constructor(Type type, bool injected)
    {
        if (injected) return provider => ActivatorUtilities.CreateInstance(provider!, type);
        ConstructorInfo constructor = type.GetConstructor([]) ?? throw new LoadError(
            $"The class {type} needs a public constructor without parameters, or a static "
            + "method ConfigureServices that registers them.");
        return _ => constructor.Invoke(Unwrapped, null, [], null);
    }
}
