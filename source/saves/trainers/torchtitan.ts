import {pythonString} from '../../core/text.js';
import {basename, dirname} from '../../storage/location.js';
import {digitsOf} from '../records.js';
import {type ResumeFacts, type SaveToResume, dropAfterNextSave} from '../resume-facts.js';
import type {Trainer} from '../trainer.js';

export const torchtitan: Trainer = {
	name: 'torchtitan',
	label: 'torchtitan',
	saveName: /^step-(?<step>\d+)$/,
	runFolders: ['checkpoint'],
	signature: /^metadata\.pkl$/,
	missingForResume: has => has(/^metadata\.pkl$/)
		? ['train_state', 'lr_scheduler'].filter(item => !has(new RegExp(String.raw`^${item}_\d`)))
			.map(item => `${item}_*.pt`)
		: [],
	nameFor: step => `step-${step}`,
	whyUnloadableAt: (path, {step}) => step === undefined || basename(path) === `step-${step}`
		? undefined
		: `torchtitan finds a save by its name, which must be step-${step}.`,
	holdsOwnState: ({objects}, names) => objects?.has('train_state.step') === true || names.includes('metadata.pkl'),
	resumesInPlace: true,
	// It takes only a step that has its index, which is written last.
	passesOver: names => names.every(name => /\.distcp$|^\.metadata\.tmp$|^[a-z_]+_\d+\.pt$/.test(name)),
	resume,
};

function resume(save: SaveToResume): ResumeFacts {
	const {path, names, checkpoint, savedSize, newSize, titanRelease} = save;
	const hasRankFiles = names.includes('metadata.pkl');
	const hasDataloader = checkpoint.embedded?.includes('dataloader') === true;
	const skipsDataloader = hasDataloader && newSize !== undefined;
	const [folder, step] = [dirname(path), digitsOf(path)];
	const notes = [];
	if (skipsDataloader) {
		notes.push('torchtitan refuses its dataloader state at another data-parallel degree, so that is excluded from '
			+ 'loading. The data starts from its beginning: shuffle it anew, or the same samples come again.');
	} else if (hasDataloader) {
		notes.push('The data-parallel degree must stay. At another, torchtitan refuses its dataloader state.');
	}

	if (newSize !== undefined) {
		notes.push('The global batch follows the number of ranks, unless the config fixes it.');
	}

	// Only the model and the optimizer have a resharder. For the rest, each rank opens the file with its own number.
	const first = hasRankFiles && (newSize ?? 0) > savedSize!
		? [`Each rank needs a train_state and an lr_scheduler file of its own, so use at most ${savedSize} ranks.`]
		: [];
	const facts: ResumeFacts = {first, components: skipsDataloader ? {dataloader: 'reset'} : {}};
	if (hasRankFiles && newSize !== undefined) {
		facts.components!.optimizer = 'reset';
		notes.push('On another number of ranks it restores the optimizer\'s moments, but not its param groups. So the '
			+ 'first step has the learning rate of the schedule\'s start.');
	}

	if (hasRankFiles || titanRelease === 'torchtitan-0.4') {
		const exclusion = skipsDataloader ? '\nconfig.checkpointer.exclude_from_loading = ["dataloader"]' : '';
		const python = `config.checkpointer.folder = ${pythonString(folder)}${exclusion}`;
		notes.push(
			'torchtitan 0.4 has no flags for the lines of Python. Put them in the run\'s recipe.',
			dropAfterNextSave(skipsDataloader ? '--resume-step and exclude_from_loading' : '--resume-step'),
		);
		return {...facts, flags: ['--resume-step', step], python, notes};
	}

	const exclusion = skipsDataloader ? ['--checkpoint.exclude_from_loading', 'dataloader'] : [];
	const flags = ['--checkpoint.enable', '--checkpoint.folder', folder, '--checkpoint.load_step', step, ...exclusion];
	notes.push(dropAfterNextSave(skipsDataloader ? 'load_step and exclude_from_loading' : 'load_step'));
	return {...facts, flags, notes};
}
