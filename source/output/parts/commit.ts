// Writes the manifests of a plan whose parts are done, and puts all the files in place.
// Each function returns what to tell users. If it fails, the parts' work is kept for the next try.
import {type PendingUpload, commitToBucket} from '../bucket.js';
import {tryCleanUp} from '../clean-up.js';
import {requireNoInputIn} from '../overlap.js';
import {limitPermissions} from '../permissions.js';
import {placementsOf} from '../placement.js';
import {type Plan, isManifest} from '../../engine/plan.js';
import {writeManifests} from '../../engine/run.js';
import {rollBack} from '../../storage/local/commit.js';
import {rename} from '../../storage/local/disk.js';
import {createStaging, recoverStagings} from '../../storage/local/staging.js';
import {dirname, join} from '../../storage/location.js';
import {outputDirectory} from '../../storage/transaction.js';
import type {PlanDirectory} from './directory.js';
import type {Writing} from './saved-plan.js';

/** The SHA-256 of each output that a manifest lists, by name. */
type Digests = Map<string, string>;

export async function commitFiles(
	plan: Plan,
	{destination, shape, overwrite, inputs}: Writing,
	{digests, directory}: {digests: Digests; directory: PlanDirectory},
): Promise<string[]> {
	// The commit goes through an ordinary staging directory, which locks the destination and survives a kill.
	const home = dirname(directory.path);
	const notes = recoverStagings(home, destination);
	const staging = createStaging(home, destination);
	const staged = join(staging.path, outputDirectory);
	try {
		await writeManifests(plan, directory.output, digests);
		const names = plan.outputs.map(({name}) => name);
		const placements = placementsOf(destination, {shape, names, overwrite, inputs});
		requireNoInputIn(placements.map(({target}) => target), inputs);
		rename(directory.output, staged);
		for (const {staged: name, target} of placements) {
			limitPermissions(join(staging.path, name), {sources: inputs, destination: target});
		}

		await staging.commit(placements);
	} catch (error) {
		tryCleanUp(() => {
			rollBack(staging.path, {evenIfPlaced: true});
			rename(staged, directory.output);
		});
		tryCleanUp(staging.discard);
		throw error;
	}

	return [...notes, ...tryCleanUp(staging.discard)];
}

export async function commitUploads(
	plan: Plan,
	writing: Writing,
	{digests, uploads}: {digests: Digests; uploads: PendingUpload[]},
): Promise<string[]> {
	const manifests = plan.outputs.filter(output => isManifest(output));
	const write = async (staging: string): Promise<void> =>
		writeManifests({...plan, outputs: manifests}, staging, digests);
	return commitToBucket(writing, manifests, write, uploads);
}
