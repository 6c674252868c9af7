// What protects a save from being deleted, whatever the policy says and even by name.
import {mountPoints} from '../../../storage/host/mounts.js';
import {listOpenFiles} from '../../../storage/host/open-files.js';
import type {Save} from '../../save.js';
import {readLeases} from '../../leases.js';
import {namesIn, realPath, refresh} from '../../../storage/files.js';
import {isUrl, isWithin, relative, sep} from '../../../storage/location.js';
import {savesNamedByTrainer} from '../../../saves/trackers.js';
import {readPinRecords, recordsFolder} from '../pin/records.js';
import {findLinks} from './links.js';

/** Reasons to keep entries of the run, by name. */
type Reasons = Map<string, string>;

// Searching /proc and the run's tree is slow, so they are searched again only after ten times as long as that took.
const leastRestMilliseconds = 2000;
const restFactor = 10;

/** Says why a save must not be deleted, going by the run as it is now. */
export class Protections {
	readonly warnings = new Set<string>();
	private readonly root: string;
	private readonly realRoot: string;
	private searched = {reasons: new Map<string, string>(), validUntil: 0};

	constructor(root: string) {
		this.root = root;
		this.realRoot = realPath(root);
	}

	/** Looks at the run. The function that it returns gives the reason for any one save. */
	async look(): Promise<(save: Save) => string | undefined> {
		if (performance.now() > this.searched.validUntil) {
			const startedAt = performance.now();
			const reasons = await this.search();
			const rest = Math.max(leastRestMilliseconds, restFactor * (performance.now() - startedAt));
			this.searched = {reasons, validUntil: performance.now() + rest};
		}

		const leased: Reasons = new Map();
		for (const {pid, paths} of await readLeases()) {
			this.add(leased, paths, `process ${pid} is using it`);
		}

		const {reasons} = this.searched;
		return save => [save.name, ...save.companions].map(name => leased.get(name) ?? reasons.get(name)).find(Boolean);
	}

	private async search(): Promise<Reasons> {
		const {root} = this;
		refresh(root);
		const names = namesIn(root);
		const named = await savesNamedByTrainer(root, names);
		const reasons: Reasons = new Map(named.map(({name, reason}) => [name, reason]));
		for (const {pin} of names.includes(recordsFolder) ? await readPinRecords(root) : []) {
			reasons.set(pin, 'it is a pin, which `pin --undo` releases');
		}

		if (isUrl(root)) {
			return reasons;
		}

		for (const {file, pid} of listOpenFiles()) {
			this.add(reasons, [file], `process ${pid} is using it`);
		}

		this.add(reasons, mountPoints(), 'a filesystem is mounted in it');
		const {links, unsearched} = findLinks(root);
		for (const {path, targets} of links) {
			const name = relative(root, path);
			// A link within a save is no reason to keep that same save.
			const others = targets.filter(target => this.entryAround(target) !== name.split(sep)[0]);
			this.add(reasons, others, `${name} links to it`);
		}

		if (unsearched !== undefined) {
			this.warnings.add(`${unsearched} is too large to search whole for links to the checkpoints.`);
		}

		return reasons;
	}

	private add(reasons: Reasons, realPaths: string[], reason: string): void {
		for (const name of realPaths.map(path => this.entryAround(path))) {
			if (name !== undefined && !reasons.has(name)) {
				reasons.set(name, reason);
			}
		}
	}

	/** The entry of the run that is, or holds, a real path. */
	private entryAround(path: string): string | undefined {
		return isWithin(path, this.realRoot) ? relative(this.realRoot, path).split(sep)[0] : undefined;
	}
}
