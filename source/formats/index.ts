import {boostr} from './boostr/read.js';
import {dcp} from './dcp/read.js';
import {deepspeed} from './deepspeed/read.js';
import {dtensor} from './dtensor/read.js';
import {energon} from './energon/read.js';
import {forge} from './forge/read.js';
import type {Format} from './format.js';
import {gguf} from './gguf/read.js';
import {hf, torch} from './hf/read.js';
import {sharded} from './sharded/read.js';
import {torchCheckpointing} from './dtensor/torch-checkpointing.js';

/** The first to claim a directory gets it. A trainer's own files come before a gathered copy, which may be rounded. */
export const formats: Format[] = [
	sharded,
	dtensor,
	torchCheckpointing,
	deepspeed,
	dcp,
	boostr,
	forge,
	hf,
	energon,
	torch,
	gguf,
];
