// The parts of the API's objects that the console reads. Only the type checker loads this file.

/**
 * @typedef {{ namespace: string, name: string }} Name
 * @typedef {{ namespace: string, signal: AbortSignal }} Visit One stay on a page.
 * @typedef {Name & {
 *   resourceVersion?: string, generation?: number, creationTimestamp?: string,
 *   annotations?: Record<string, string>
 * }} Metadata
 * @typedef {{ type: string, status: string, reason: string, message: string }} Condition
 * @typedef {{ version: string, router: string, kubernetes?: boolean }} ServerInfo
 */

/**
 * @template Spec
 * @template [Status={}]
 * @typedef {{
 *   metadata: Metadata, spec: Spec, status?: Partial<Status> & { conditions?: Condition[] }
 * }} Resource
 */

/**
 * @typedef {Resource<{
 *   version?: number, runtime: { image: string }, builder?: { image?: string }
 * }>} Environment
 *
 * @typedef {{ type?: string, literal?: string, url?: string }} Archive
 * @typedef {Resource<
 *   { environment: Name, source?: Archive, deployment?: Archive, buildcmd?: string },
 *   { buildstatus: string, lastUpdateTimestamp: string }
 * >} Package
 *
 * @typedef {Resource<{
 *   environment?: Name,
 *   package?: { packageref?: Name & { resourceversion?: string }, functionName?: string },
 *   InvokeStrategy?: {
 *     StrategyType?: string,
 *     ExecutionStrategy?: {
 *       ExecutorType?: string, MinScale?: number, MaxScale?: number, SpecializationTimeout?: number
 *     }
 *   },
 *   functionTimeout?: number, idletimeout?: number, concurrency?: number, requestsPerPod?: number
 * }, {
 *   phase: string, lastGood: object, lastFault: string, provisionedTarget: number
 * }>} Fn
 *
 * @typedef {{
 *   type: string, name?: string, alias?: string, version?: string,
 *   functionweights?: Record<string, number>
 * }} Target
 * @typedef {Resource<{
 *   functionref: Target, host?: string, relativeurl?: string, prefix?: string, method?: string,
 *   methods?: string[], invocationMode?: string
 * }>} Route
 * @typedef {Resource<{
 *   functionref: Target, cron?: string, messageQueueType?: string, topic?: string, type?: string,
 *   labelselector?: Record<string, string>
 * }>} Trigger A timer, a message queue trigger or a watch.
 *
 * @typedef {{ time: string, weight: number, reason: string }} Step
 * @typedef {Resource<{
 *   trigger: string, newfunction: string, oldfunction: string, weightincrement?: number,
 *   duration?: string, failurethreshold?: number
 * }, { status: string, message: string, steps: Step[], observedGeneration: number }>} Canary
 *
 * @typedef {{
 *   rate: number, errorRate: number, p50: number | null, p99: number | null, instances: number,
 *   backlog: number
 * }} Readings
 * @typedef {Name & Readings & { calls: number, errors: number }} Figures
 * @typedef {Readings & { time: number, seconds?: number }} Point
 * @typedef {{
 *   name: string, state: string, address: string, pid?: number, revision: string, version?: string
 * }} Instance
 * @typedef {{
 *   time: string, instance: string, text: string, requestId?: string, level?: string,
 *   version?: string, dropped?: number
 * }} LogRecord
 *
 * @typedef {{
 *   id: string, queue: string, namespace: string, function: string, reason: string,
 *   attempts: number, enqueuedAt: string, diedAt: string
 * }} Letter
 * @typedef {Letter & {
 *   method: string, target: string, headers: [string, string | number[]][], body: string,
 *   trigger?: string, lastError?: string
 * }} WholeLetter
 */

export {};
