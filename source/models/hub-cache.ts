// Finds models in the cache that huggingface_hub keeps. Nothing is ever downloaded.
import {homedir} from 'node:os';
import {environment} from '../core/environment.js';
import {readText} from '../formats/codecs/json.js';
import {staysInside} from '../formats/reading/names.js';
import {exists, isDirectory, isFile} from '../storage/files.js';
import {isUrl, join, resolve} from '../storage/location.js';

const hubId = /^(?:\w[\w.-]*\/)?\w[\w.-]*$/;

export const isHubId = (name: string): boolean => hubId.test(name);

/** An environment variable that names a directory, with `~` and other variables expanded as Python does. */
function variable(name: string): string | undefined {
	const value = environment()[name] ?? '';
	const expanded = value
		.replace(/^~(?=\/|$)/, () => homedir())
		.replaceAll(/\$(?:\w+|{[^}]*})/g, reference => environment()[reference.replaceAll(/[${}]/g, '')] ?? reference);
	return value === '' ? undefined : expanded;
}

export function hubCacheDirectory(): string {
	const home = variable('HF_HOME') ?? join(variable('XDG_CACHE_HOME') ?? join(homedir(), '.cache'), 'huggingface');
	return resolve(variable('HF_HUB_CACHE') ?? variable('HUGGINGFACE_HUB_CACHE') ?? join(home, 'hub'));
}

/** The snapshot of a model such as `Qwen/Qwen3-8B`. `revision` is a branch, a tag or a commit. */
export function findInHubCache(id: string, revision = 'main'): string | undefined {
	if (!isHubId(id) || !staysInside(revision)) {
		return undefined;
	}

	const repository = join(hubCacheDirectory(), `models--${id.replace('/', '--')}`);
	const reference = join(repository, 'refs', revision);
	const commit = isFile(reference) ? readText(reference).trim() : revision;
	const snapshot = join(repository, 'snapshots', commit);
	return staysInside(commit) && isDirectory(snapshot) ? snapshot : undefined;
}

/** The id of the model whose snapshot this is, if it is the one that the id leads to. */
export function hubIdOf(path: string): string | undefined {
	const id = /\/models--([^/]+)\/snapshots\/[^/]+$/.exec(path)?.[1]!.replace('--', '/');
	return id !== undefined && findInHubCache(id) === path ? id : undefined;
}

/** Where from_pretrained would find a model on this machine: at that path, or else in the cache. */
export function findModel(name: string, revision?: string): string | undefined {
	// The name comes from a file, so it must not send ckptop to a server.
	if (name === '' || isUrl(name) || name.includes('://') || name.includes('\0')) {
		return undefined;
	}

	return exists(resolve(name)) ? resolve(name) : findInHubCache(name, revision);
}
