import {dirname} from '../../storage/location.js';
import {type ResumeFacts, type SaveToResume, dropAfterNextSave, hydraOverride} from '../resume-facts.js';
import type {Trainer} from '../trainer.js';
import {iterationTracker} from './megatron.js';

export const verl: Trainer = {
	name: 'verl',
	label: 'verl',
	saveName: /^global_step_(?<step>\d+)$/,
	signature: /^(?:(?:actor|critic)\/)?(?:model_world_size_\d+_rank_\d+\.pt|ckpt_contents\.json)$/,
	files: [
		[/^data(?:_\d+)?\.pt$/, 'dataloader'],
		[/^(?:lora_train_meta|ckpt_contents|transformer_config)\.json$/, 'trainer-state'],
	],
	folders: [
		[/^(?:actor|critic|ref|model|huggingface|dist_ckpt|lora_adapter|adapter)$/, 'weights'],
		[/^optimizer$/, 'optimizer'],
		[/^extra$/, 'trainer-state'],
	],
	opaqueFolders: [[/^transfer_queue$/, 'dataloader']],
	modelFolders: ['actor', 'critic', 'ref'],
	weightsFolders: ['model', 'huggingface', 'dist_ckpt'],
	nestings: [
		/(?<=\/(?:global_step_|step[-_]?|checkpoint[-_])\d+)\/(?:actor|critic)$/,
		/(?<=\/(?:actor|critic|global_step_\d+))\/(?:model\/)?(?:huggingface|dist_ckpt)$/,
	],
	lastFile: {name: 'data.pt', when: /^actor\//},
	// It rotates the actor and the critic separately, and never removes the directory around them.
	leftovers: /^(?:data\.pt$|transfer_queue\/|critic\/)/,
	trackers: [iterationTracker],
	missingForResume(has) {
		const lacks = (role: string, kind: string): boolean => has(new RegExp(`^${role}model_world_size_`))
			&& !has(new RegExp(`^${role}${kind}_world_size_`));
		return ['', 'actor/', 'critic/'].flatMap(role =>
			['optim', 'extra_state'].filter(kind => lacks(role, kind)).map(kind => `${role}${kind}_world_size_*.pt`));
	},
	nameFor: step => `global_step_${step}`,
	whyUnloadableAt,
	takesStepFromName: true,
	holdsOwnState: (_, names) => hasRoles(names) || names.some(name => verl.signature!.test(name)),
	resume,
};

/** The PPO trainer has a folder for each role. The SFT trainer has its one model at the top. */
const hasRoles = (names: string[]): boolean => names.some(name => name.startsWith('actor/'));

/** PPO takes all after the last `global_step_` of the path for the step, and SFT the digits after the first. */
function whyUnloadableAt(path: string, {step, names}: {step?: number; names: string[]}): string | undefined {
	const [, digits] = (hasRoles(names) ? /global_step_(\d+)$/ : /global_step_(\d+)/).exec(path) ?? [];
	if (digits !== undefined && Number(digits) === (step ?? Number(digits))
		&& (hasRoles(names) || !/global_step_\d/.test(dirname(path)))) {
		return undefined;
	}

	const inParents = hasRoles(names) ? '' : ', in a directory with no global_step_N in its path';
	return `verl reads the step from the path, so the save must be named global_step_${step ?? 'N'}${inParents}.`;
}

// The reference model is not saved, but it too builds a mesh on the new ranks.
const meshSections: Record<string, string[]> = {
	'.': ['engine'],
	actor: ['actor_rollout_ref.actor.fsdp_config', 'actor_rollout_ref.ref.fsdp_config'],
	critic: ['critic.fsdp'],
};

function resume({path, names, checkpoint, isTracked, savedSize, newSize, fsdpSizes = {}}: SaveToResume): ResumeFacts {
	const flags = isTracked
		? ['trainer.resume_mode=auto', hydraOverride('trainer.default_local_dir', dirname(path))]
		: ['trainer.resume_mode=resume_path', hydraOverride('trainer.resume_from_path', path)];
	const notes = isTracked ? [] : [dropAfterNextSave('trainer.resume_from_path')];

	// It opens every kind of file that `load_contents` lists, and by default that is all of them.
	const sections = {'': 'checkpoint', 'actor/': 'actor_rollout_ref.actor.checkpoint', 'critic/': 'critic.checkpoint'};
	for (const [role, section] of Object.entries(sections)) {
		const kinds = Object.entries({model: 'model', optimizer: 'optim', extra: 'extra_state'})
			.filter(([, kind]) => names.some(name => name.startsWith(`${role}${kind}_world_size_`)));
		if (kinds.length > 0 && kinds.length < 3) {
			flags.push(`${section}.load_contents=[${kinds.map(([content]) => content).join(',')}]`);
		}
	}

	const meshFlags = Object.entries(fsdpSizes)
		.flatMap(([role, size]) => meshSections[role]?.map(section => `${section}.fsdp_size=${size}`) ?? []);
	flags.push(...meshFlags);
	// Any fsdp_size of at least the old world size gave the same 1-D mesh, so the save does not show which it was.
	if (checkpoint.format === 'dtensor' && meshFlags.length === 0 && (newSize ?? 0) > (savedSize ?? Infinity)) {
		notes.push(`If the job sets fsdp_size, it must now be -1, or at least ${newSize}.`);
	}

	if (checkpoint.format === 'dcp' && newSize !== undefined) {
		notes.push('Keep the tensor-, pipeline- and expert-parallel sizes: with Megatron\'s default optimizer format, '
			+ 'only the data-parallel size may change.');
	}

	// The driver alone reads the prompts, and saves its place in them as data.pt.
	return {flags, notes, components: names.includes('data.pt') ? {dataloader: 'exact'} : {}};
}
