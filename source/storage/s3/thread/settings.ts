// Where requests go and who makes them, from the variables and files that the AWS command line reads.
import http from 'node:http';
import https from 'node:https';
import os from 'node:os';
import process from 'node:process';
import {defaultProvider} from '@aws-sdk/credential-provider-node';
import {loadSharedConfigFiles} from '@smithy/shared-ini-file-loader';
import {HttpsProxyAgent} from 'https-proxy-agent';
import {getProxyForUrl} from 'proxy-from-env';
import {getOrInsert} from '../../../core/collections.js';
import {FileError, messageOf} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {attempt} from '../../errors.js';
import {localStorage} from '../../local/storage.js';
import {onread} from './socket-buffer.js';

export type Credentials = Awaited<ReturnType<ReturnType<typeof defaultProvider>>>;

export type BucketSettings = {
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
	/** Undefined if requests are not to be signed. */
	credentials: () => Promise<Credentials | undefined>;
	/** After the server has said that the credentials have expired. */
	renewCredentials: () => void;
};

export const defaultRegion = 'us-east-1';
const defaultAttempts = 8;
const defaultTimeoutSeconds = 20;
const mostConnections = 64;

/** The first of these variables that is set and not empty. */
const variable = (...names: string[]): string | undefined => names.map(name => process.env[name]).find(Boolean);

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
		...createCredentials(region ?? defaultRegion, agentFor, sourcesFor(profileName, profile)),
	};
}

function parseEndpoint(text: string): URL {
	if (!/^https?:\/\//i.test(text) || !URL.canParse(text)) {
		const message = 'The S3 endpoint in AWS_ENDPOINT_URL or your profile is not a URL such as https://host:9000.';
		throw new FileError('invalid-endpoint', message);
	}

	return new URL(text);
}

function createAgents(caBundle: string | undefined): BucketSettings['agentFor'] {
	const ca = caBundle === undefined
		? undefined
		: new TextDecoder().decode(attempt('read the CA bundle', caBundle, () => localStorage.readFile(caBundle)));
	const options = {keepAlive: true, maxSockets: mostConnections, ca};
	const agents = new Map<string, http.Agent>();
	const create = (url: URL): http.Agent => {
		const proxy = getProxyForUrl(url.href);
		if (proxy !== '') {
			// The constructor's options are for the connection to the proxy. `options` is for the tunnel through it.
			return Object.assign(new HttpsProxyAgent(proxy, options), {options});
		}

		const direct = {...options, onread};
		return url.protocol === 'https:' ? new https.Agent(direct) : new http.Agent(direct);
	};

	return url => getOrInsert(agents, url.origin, () => create(url));
}

type Sources = {profile?: string; filepath?: string; configFilepath?: string};

/**
The AWS command line takes keys in the environment, then a profile's role, then a web identity, then the rest of the
profile. The SDK would put a named profile before them all.
*/
function sourcesFor(name: string, profile: Record<string, string | undefined>): Sources {
	if (variable('AWS_ACCESS_KEY_ID') !== undefined && variable('AWS_SECRET_ACCESS_KEY') !== undefined) {
		return {profile: ''};
	}

	const isWebIdentity = variable('AWS_WEB_IDENTITY_TOKEN_FILE') !== undefined && profile['role_arn'] === undefined;
	return isWebIdentity ? {filepath: os.devNull, configFilepath: os.devNull} : {profile: name};
}

type CredentialSource = Pick<BucketSettings, 'credentials' | 'renewCredentials'>;

function createCredentials(region: string, agentFor: BucketSettings['agentFor'], sources: Sources): CredentialSource {
	const httpsAgent = agentFor(new URL(`https://sts.${region}.amazonaws.com`));
	// A provider keeps its credentials until shortly before they expire. A new one reads the files again.
	const clientConfig = {region, requestHandler: {httpsAgent}};
	const createProvider = () => defaultProvider({...sources, ignoreCache: true, clientConfig});
	let provider = createProvider();
	return {
		async credentials() {
			try {
				return variable('CKPTOP_NO_SIGN_REQUEST') === undefined ? await provider() : undefined;
			} catch (error) {
				const [reason] = messageOf(error).split('\n');
				const message = `No AWS credentials were found (${reason}). Set AWS_PROFILE, or `
					+ 'AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, '
					+ `or add ${mention('signRequest', false)} for a public bucket.`;
				throw new FileError('no-credentials', message);
			}
		},
		renewCredentials() {
			provider = createProvider();
		},
	};
}
