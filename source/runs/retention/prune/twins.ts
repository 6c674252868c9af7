// Prunes each save together with its twin, or neither.
import type {Control} from '../../../engine/control.js';
import {exists, isDirectory} from '../../../storage/files.js';
import {join, relative} from '../../../storage/location.js';
import {entryAt} from '../../entries.js';
import {loadSave} from '../../read-run.js';
import {type Save, isUnreadable} from '../../save.js';
import {verifyAndStore} from '../../verify-save.js';
import {twinRunOf} from '../twin.js';
import {contentsOf} from './contents.js';
import {type Decision, type PlanOptions, whyKeptForContents} from './plan.js';
import {Protections} from './protection.js';

export class Twins {
	/** Undefined unless the run has a twin. */
	static of(root: string): Twins | undefined {
		const twinRoot = twinRunOf(root);
		return twinRoot !== undefined && isDirectory(twinRoot) ? new Twins(root, twinRoot) : undefined;
	}

	readonly protections: Protections;
	private readonly root: string;
	private readonly twinRoot: string;

	constructor(root: string, twinRoot: string) {
		this.root = root;
		this.twinRoot = twinRoot;
		this.protections = new Protections(twinRoot);
	}

	/** As seen from the run that is being pruned. */
	nameOf({name}: Save): string {
		return relative(this.root, join(this.twinRoot, name));
	}

	/** Gives the twin of each save that is to go. Where the twin must stay, it marks the save as kept instead. */
	async decide(
		decisions: Decision[],
		{counted, options}: {counted: Save[]; options: PlanOptions & {yes?: boolean}},
		control: Control,
	): Promise<Map<Decision, Decision>> {
		const doomed = decisions.filter(({keptBecause}) => keptBecause === undefined);
		const unproven = doomed.length > 0 ? await this.whyUnproven(counted, options, control) : undefined;
		const twins = new Map<Decision, Decision>();
		/* eslint-disable no-await-in-loop -- Reading a save's metadata may take much memory. */
		for (const decision of doomed) {
			const path = join(this.twinRoot, decision.save.name);
			const save = exists(path) ? await loadSave(await entryAt(path)) : undefined;
			decision.keptBecause = unproven ?? (save && await this.whyKept(save, options));
			if (save && decision.keptBecause === undefined) {
				twins.set(decision, {...decision, save});
			}
		}
		/* eslint-enable no-await-in-loop */

		return twins;
	}

	private async whyKept(twin: Save, options: PlanOptions): Promise<string | undefined> {
		const protectionOf = await this.protections.look([twin]);
		const unread = isUnreadable(twin) ? 'it cannot be read' : undefined;
		const reason = unread ?? protectionOf(twin) ?? whyKeptForContents(contentsOf(twin), options);
		return reason && `${this.nameOf(twin)} belongs with it, and is kept: ${reason}`;
	}

	/** A save that is to stand in for the deleted ones does so only if its twin is good too. */
	private async whyUnproven(counted: Save[], {yes}: {yes?: boolean}, control: Control): Promise<string | undefined> {
		for (const save of counted) {
			const path = join(this.twinRoot, save.name);
			// eslint-disable-next-line no-await-in-loop -- Each verification already uses every worker.
			const {status} = exists(path) ? await verifyAndStore(path, {quick: !yes}, control) : {status: 'missing'};
			if (status !== 'ok') {
				return `${this.nameOf(save)}, which prune counts on, is ${status}`;
			}
		}

		return undefined;
	}
}
