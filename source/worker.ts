import {openChunk} from './formats/codecs/torch/chunk.js';
import {serve} from './engine/worker/serve.js';

serve(openChunk);
