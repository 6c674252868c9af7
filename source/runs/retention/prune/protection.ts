// What protects a save from being deleted, whatever the policy says and even by name.
import {mention} from '../../../core/mentions.js';
import {mountPoints} from '../../../storage/host/mounts.js';
import {listOpenFiles} from '../../../storage/host/open-files.js';
import type {Save} from '../../save.js';
import {readLeases} from '../../leases.js';
import {whyDutiesKeep} from '../../ledger/owed.js';
import {capabilitiesOf} from '../../../storage/back-ends.js';
import {namesIn, realPath, refresh, statOf} from '../../../storage/files.js';
import {isWithin, join, relative, sep} from '../../../storage/location.js';
import {savesNamedByTrainer} from '../../../saves/trackers.js';
import {readPinRecords, recordsFolder} from '../../../output/pin-records.js';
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
	private readonly named: string[];
	private searched = {reasons: new Map<string, string>(), validUntil: 0};

	/** `named` are the saves that the user has asked to delete by name. */
	constructor(root: string, named: string[] = []) {
		this.named = named;
		this.root = root;
		this.realRoot = realPath(root);
	}

	/** Looks at the run. The function that it returns gives the reason for any one of `saves`. */
	async look(saves: Save[]): Promise<(save: Save) => string | undefined> {
		if (performance.now() > this.searched.validUntil) {
			const startedAt = performance.now();
			const reasons = await this.search();
			const rest = Math.max(leastRestMilliseconds, restFactor * (performance.now() - startedAt));
			this.searched = {reasons, validUntil: performance.now() + rest};
		}

		const leased: Reasons = new Map();
		const leases = await readLeases();
		// A reader in a container may have the run at another path, so its lease is also matched by inode.
		const names = leases.length > 0 ? saves.flatMap(({name, companions}) => [name, ...companions]) : [];
		const identities = new Map(names.map(name => [statOf(join(this.root, name))?.identity, name]));
		for (const lease of leases) {
			const byInode = lease.identities.flatMap(identity => identities.get(identity) ?? []);
			const paths = [...lease.paths, ...byInode.map(name => join(this.realRoot, name))];
			this.add(leased, paths, `process ${lease.pid} is using it`);
		}

		const {reasons} = this.searched;
		const dutyOf = await whyDutiesKeep(this.root);
		return save => dutyOf(save, this.named.includes(save.name))
			?? [save.name, ...save.companions].map(name => leased.get(name) ?? reasons.get(name)).find(Boolean);
	}

	private async search(): Promise<Reasons> {
		const {root} = this;
		refresh(root);
		const names = namesIn(root);
		const named = await savesNamedByTrainer(root, names);
		const reasons: Reasons = new Map(named.map(({name, reason}) => [name, reason]));
		for (const {pin} of names.includes(recordsFolder) ? await readPinRecords(root) : []) {
			reasons.set(pin, `it is a pin, which only pin with ${mention('undo')} releases`);
		}

		if (!capabilitiesOf(root).hasLinks) {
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
