import {setTimeout} from 'node:timers/promises';
import {UserError} from '../../../core/errors.js';
import {
	isCertificateError, isExpired, isRetryable, isWrongRegion, responseError, errorResponseIn, unreachableError,
} from './failures.js';
import {type Request, type Response, addressOf, bucketOf, exchange} from './http.js';
import {type BucketSettings, defaultRegion, loadSettings} from './settings.js';

type Outcome = {response: Response} | {failure: Error; mostAttempts: number};

const firstDelayMilliseconds = 100;
const longestDelayMilliseconds = 10_000;
// A server that has never answered is most likely a mistyped one, and its user is waiting.
const attemptsAtFirstContact = 3;

const answeredHosts = new Set<string>();
const discoveredRegions = new Map<string, string>();

/** Resolves to a successful response, after retries with backoff for transient failures. */
export async function send(request: Request): Promise<Response> {
	const settings = await loadSettings();
	/* eslint-disable no-await-in-loop -- Each attempt follows the failure of the one before. */
	for (let attempt = 1; ; attempt++) {
		const outcome = await tryOnce(request, settings);
		if ('response' in outcome) {
			return outcome.response;
		}

		if (attempt >= outcome.mostAttempts) {
			throw outcome.failure;
		}

		const delay = Math.min(longestDelayMilliseconds, firstDelayMilliseconds * (2 ** (attempt - 1)));
		await setTimeout(delay * (0.5 + Math.random()), undefined, {signal: request.signal});
	}
	/* eslint-enable no-await-in-loop */
}

async function tryOnce(request: Request, settings: BucketSettings): Promise<Outcome> {
	const bucket = bucketOf(request.url);
	const region = discoveredRegions.get(bucket) ?? settings.region ?? defaultRegion;
	const address = addressOf(bucket, region, settings);
	const {host} = address;
	let response: Response;
	try {
		response = await exchange(request, region, settings);
	} catch (error) {
		if (error instanceof UserError || request.signal?.aborted) {
			throw error;
		}

		const attempts = Math.min(settings.maxAttempts, answeredHosts.has(host) ? Infinity : attemptsAtFirstContact);
		const failure = unreachableError(error, request, host, settings.proxyFor(address));
		return {failure, mostAttempts: isCertificateError(error) ? 1 : attempts};
	}

	answeredHosts.add(host);
	const rejection = errorResponseIn(response, request, region);
	if (!rejection) {
		return {response};
	}

	const failure = responseError(rejection, request, {host, region});
	// One setting cannot be right for buckets in two regions, so the server's word is taken, as the AWS CLI does.
	if (isWrongRegion(rejection) && /^[\w-]+$/.test(rejection.region ?? '')) {
		discoveredRegions.set(bucket, rejection.region!);
		return {failure, mostAttempts: Math.max(2, settings.maxAttempts)};
	}

	if (isExpired(rejection)) {
		settings.renewCredentials();
		return {failure, mostAttempts: Math.min(settings.maxAttempts, 4)};
	}

	return {failure, mostAttempts: isRetryable(rejection) ? settings.maxAttempts : 1};
}
