// Who signs the requests. As for the AWS command line, a source that is set up and fails is an error. The SDK's own
// chain would go on to the next, and so sign as someone else.
import type {Agent} from 'node:http';
import os from 'node:os';
import process from 'node:process';
import {fromIni} from '@aws-sdk/credential-provider-ini';
import {defaultProvider} from '@aws-sdk/credential-provider-node';
import {fromProcess} from '@aws-sdk/credential-provider-process';
import {doesIdentityRequireRefresh, isIdentityExpired, memoizeIdentityProvider} from '@smithy/core';
import {FileError, messageOf} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';

type Credentials = {accessKeyId: string; secretAccessKey: string; sessionToken?: string};
type Provider = () => Promise<Credentials>;
/** For the client that assumes a role. */
type ClientConfig = {region: string; requestHandler: {httpsAgent: Agent}};
type Section = Record<string, string | undefined>;

/** `values` are those of both files. */
type Profile = {name: string; values: Section; inCredentialsFile: Section};

export type CredentialSource = {
	/** Undefined if requests are not to be signed. */
	credentials: () => Promise<Credentials | undefined>;
	/** After the server has said that the credentials have expired. */
	renewCredentials: () => void;
};

/** The first of these variables that is set and not empty. */
export const variable = (...names: string[]): string | undefined => names.map(name => process.env[name]).find(Boolean);

const signInKeys = ['role_arn', 'sso_session', 'sso_start_url', 'login_session'];

export function createCredentials(profile: Profile, clientConfig: ClientConfig): CredentialSource {
	// A provider keeps its credentials until shortly before they expire. A new one reads the files again.
	let provider: Provider | undefined;
	return {
		async credentials() {
			if (variable('CKPTOP_NO_SIGN_REQUEST') !== undefined) {
				return undefined;
			}

			provider ??= chooseProvider(profile, clientConfig);
			return provider();
		},
		renewCredentials() {
			provider = undefined;
		},
	};
}

/** Keys in the environment, then a profile's role, a web identity, the rest of the profile, and the host's role. */
function chooseProvider({name, values, inCredentialsFile}: Profile, clientConfig: ClientConfig): Provider {
	const accessKeyId = variable('AWS_ACCESS_KEY_ID');
	if (accessKeyId !== undefined) {
		const secretAccessKey = requirePartner('AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY');
		const sessionToken = variable('AWS_SECURITY_TOKEN', 'AWS_SESSION_TOKEN');
		return async () => ({accessKeyId, secretAccessKey, sessionToken});
	}

	const options = {profile: name, ignoreCache: true, clientConfig};
	if (variable('AWS_WEB_IDENTITY_TOKEN_FILE') !== undefined && values['role_arn'] === undefined) {
		requirePartner('AWS_WEB_IDENTITY_TOKEN_FILE', 'AWS_ROLE_ARN');
		const provider = defaultProvider({...options, filepath: os.devNull, configFilepath: os.devNull});
		return explained(provider, 'The web identity in AWS_WEB_IDENTITY_TOKEN_FILE gave no AWS credentials');
	}

	const failure = `The AWS profile ${name} gave no credentials`;
	if (signInKeys.some(key => key in values) || 'aws_access_key_id' in inCredentialsFile) {
		return explained(fromIni(options), failure);
	}

	// A process comes before the keys in the config file, which `fromIni` would take.
	if ('credential_process' in values) {
		const provider = memoizeIdentityProvider(fromProcess(options), isIdentityExpired, doesIdentityRequireRefresh);
		return explained(provider!, failure);
	}

	const advice = ' Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, '
		+ `or add ${mention('signRequest', false)} for a public bucket.`;
	return 'aws_access_key_id' in values
		? explained(fromIni(options), failure)
		: explained(defaultProvider(options), 'No AWS credentials were found', advice);
}

function requirePartner(name: string, partner: string): string {
	const value = variable(partner);
	if (value === undefined) {
		throw new FileError('no-credentials', `${name} is set, but ${partner} is not. Set both, or neither.`);
	}

	return value;
}

function explained(provider: Provider, failure: string, advice = ''): Provider {
	return async () => provider().catch((error: unknown) => {
		// A process's command line may hold a secret. The next line is what it said.
		const [reason] = messageOf(error).replace(/^Command failed: .*\s*/, 'credential_process failed: ').split('\n');
		throw new FileError('no-credentials', `${failure} (${reason!.replace(/: $/, '')}).${advice}`);
	});
}
