// Where requests go and who makes them, from the variables and files that the AWS command line reads.
import http from 'node:http';
import https from 'node:https';
import process from 'node:process';
import {loadSharedConfigFiles} from '@smithy/shared-ini-file-loader';
import {HttpsProxyAgent} from 'https-proxy-agent';
import {getProxyForUrl} from 'proxy-from-env';
import {getOrInsert} from '../../../core/collections.js';
import {FileError} from '../../../core/errors.js';
import {attempt} from '../../errors.js';
import {localStorage} from '../../local/storage.js';
import {type CredentialSource, createCredentials, variable} from './credentials.js';
import {onread} from './socket-buffer.js';

export type BucketSettings = CredentialSource & {
	/** Undefined if the user has named none. */
	region?: string;
	/** Undefined for Amazon's own. */
	endpoint?: URL;
	addressingStyle?: string;
	maxAttempts: number;
	/** How long a request may go without a byte in either direction. */
	timeoutMilliseconds: number;
	agentFor: (url: URL) => http.Agent;
	/** The host and port of the proxy, without any password. */
	proxyFor: (url: URL) => string | undefined;
};

export const defaultRegion = 'us-east-1';
const defaultAttempts = 8;
const defaultTimeoutSeconds = 20;
const mostConnections = 64;

const positive = (text: string | undefined, fallback: number): number => Number(text) > 0 ? Number(text) : fallback;

let loading: Promise<BucketSettings> | undefined;

export async function loadSettings(): Promise<BucketSettings> {
	loading ??= readSettings();
	return loading;
}

async function readSettings(): Promise<BucketSettings> {
	// The AWS packages are bundled at a fixed version, so their notice about future versions of Node does not apply.
	process.env['AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED'] = 'true';
	const {configFile, credentialsFile} = await loadSharedConfigFiles();
	// This is the order of version 2 of the AWS command line. Version 1 and boto3 have the opposite.
	const profileName = variable('AWS_PROFILE', 'AWS_DEFAULT_PROFILE') ?? 'default';
	// To go on would be to ask Amazon's servers in place of the profile's, or as the instance's role.
	if (profileName !== 'default' && !configFile[profileName] && !credentialsFile[profileName]) {
		const message = `Your AWS files have no profile ${profileName}. Check AWS_PROFILE and AWS_DEFAULT_PROFILE.`;
		throw new FileError('no-credentials', message);
	}

	const profile = {...configFile[profileName], ...credentialsFile[profileName]};
	const endpoint = variable('AWS_ENDPOINT_URL_S3', 'AWS_ENDPOINT_URL')
		?? configFile[`services.${profile['services']}`]?.['s3.endpoint_url']
		?? profile['endpoint_url'];
	const region = variable('AWS_REGION', 'AWS_DEFAULT_REGION') ?? profile['region'];
	const agentFor = createAgents(variable('AWS_CA_BUNDLE') ?? profile['ca_bundle']);
	const httpsAgent = agentFor(new URL(`https://sts.${region ?? defaultRegion}.amazonaws.com`));
	return {
		region,
		endpoint: endpoint === undefined ? undefined : parseEndpoint(endpoint),
		addressingStyle: profile['s3.addressing_style'],
		maxAttempts: positive(variable('AWS_MAX_ATTEMPTS') ?? profile['max_attempts'], defaultAttempts),
		timeoutMilliseconds: positive(variable('CKPTOP_S3_TIMEOUT'), defaultTimeoutSeconds) * 1000,
		agentFor,
		proxyFor(url) {
			const agent = agentFor(url);
			return agent instanceof HttpsProxyAgent ? agent.proxy.host : undefined;
		},
		...createCredentials(
			{name: profileName, values: profile, inCredentialsFile: credentialsFile[profileName] ?? {}},
			{region: region ?? defaultRegion, requestHandler: {httpsAgent}},
		),
	};
}

function parseEndpoint(text: string): URL {
	if (!/^https?:\/\//i.test(text) || !URL.canParse(text)) {
		const message = 'The S3 endpoint in AWS_ENDPOINT_URL or your profile is not a URL such as https://host:9000.';
		throw new FileError('invalid-endpoint', message);
	}

	return new URL(text);
}

/** Empty if there is none. One without a scheme speaks HTTP, although the library gives it that of `url`. */
function proxyUrlFor(url: URL): string {
	const proxy = getProxyForUrl(url.href);
	const given = variable('https_proxy', 'HTTPS_PROXY', 'all_proxy', 'ALL_PROXY');
	return url.protocol === 'https:' && proxy === `https://${given}` ? `http://${given}` : proxy;
}

function createAgents(caBundle: string | undefined): BucketSettings['agentFor'] {
	const ca = caBundle === undefined
		? undefined
		: new TextDecoder().decode(attempt('read the CA bundle', caBundle, () => localStorage.readFile(caBundle)));
	const options = {keepAlive: true, maxSockets: mostConnections, ca};
	const agents = new Map<string, http.Agent>();
	const create = (url: URL): http.Agent => {
		const proxy = proxyUrlFor(url);
		if (proxy !== '') {
			// The constructor's options are for the connection to the proxy. `options` is for the tunnel through it.
			return Object.assign(new HttpsProxyAgent(proxy, options), {options});
		}

		const direct = {...options, onread};
		return url.protocol === 'https:' ? new https.Agent(direct) : new http.Agent(direct);
	};

	return url => getOrInsert(agents, url.origin, () => create(url));
}
