export {anyPieceAt} from '../checkpoint/pieces.js';
