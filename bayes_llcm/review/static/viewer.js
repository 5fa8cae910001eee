// The photo, with its point marked, zoom and pan. Photos are decoded ahead so that the next one is instant.
import { byId } from "./shared.js";

const canvas = byId("picture");
const CLOSE_SIDE = 450; // Pixels of the photo around a point, at first.
const photos = new Map();
let item = null, image = null, centre = [0, 0], scale = 1, pointZoom = 1;

function photo(number) {
  if (!photos.has(number)) {
    const loading = fetch(`photo/${number}`).then((reply) => reply.blob()).then(createImageBitmap);
    photos.set(number, loading.catch(() => void photos.delete(number)));
  }
  return photos.get(number);
}

const middle = () => item.place.slice(0, 2).map((each) => each + 0.5); // Of the point's pixel.

export function prepare(items) {
  const wanted = items.map((each) => each.photo).filter((number) => number !== null);
  for (const number of photos.keys()) if (!wanted.includes(number)) photos.delete(number);
  wanted.forEach(photo);
}

// Resolves once the item is on the screen, or is known to have no image.
export async function show(next, otherwise = "") {
  item = next;
  image = null;
  byId("notice").textContent = next ? "" : otherwise;
  draw();
  if (!next) return;
  const loaded = next.photo === null ? null : await photo(next.photo);
  if (item !== next) return;
  image = loaded;
  if (image) next.place ? closeUp() : fit();
  else byId("notice").textContent = next.photo === null ? "This item has no image." : "This image cannot be read. Has it moved?";
}

const fitting = () => Math.min(canvas.clientWidth / image.width, canvas.clientHeight / image.height);

function closeScale() {
  const side = Math.max(CLOSE_SIDE, 1.3 * item.place[2], 1.3 * item.place[3]);
  return Math.max(fitting(), Math.min(canvas.clientWidth, canvas.clientHeight) / side);
}

function closeUp() {
  centre = middle();
  scale = closeScale() * pointZoom;
  draw();
}

function fit() {
  centre = [image.width / 2, image.height / 2];
  scale = fitting();
  draw();
}

export function toggle() {
  if (!image) return;
  if (Math.abs(scale / fitting() - 1) > 0.01) fit();
  else if (item.place && closeScale() * pointZoom > 1.01 * fitting()) closeUp();
  else zoom(3);
}

export function zoom(factor) {
  if (!image) return;
  if (item.place && scale === fitting()) centre = middle();
  scale = Math.min(Math.max(scale * factor, fitting() / 2), 100 * fitting());
  if (item.place) pointZoom = scale / closeScale();
  draw();
}

export function pan(right, down) {
  if (!image) return;
  centre = [centre[0] + right / scale, centre[1] + down / scale];
  draw();
}

function draw() {
  const ratio = devicePixelRatio, pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [canvas.clientWidth * ratio, canvas.clientHeight * ratio];
  if (!image) return;
  pen.scale(ratio, ratio);
  pen.translate(canvas.clientWidth / 2 - centre[0] * scale, canvas.clientHeight / 2 - centre[1] * scale);
  pen.drawImage(image, 0, 0, image.width * scale, image.height * scale);
  if (!item.place) return;
  const [x, y, width, height] = [...middle(), ...item.place.slice(2)].map((each) => each * scale);
  if (width || height) pen.rect(x - width / 2, y - height / 2, width, height);
  else for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    pen.moveTo(x + 7 * dx, y + 7 * dy); // The gap leaves the point itself in view.
    pen.lineTo(x + 24 * dx, y + 24 * dy);
  }
  for (const [strokeStyle, lineWidth] of [["#000", 5], ["#ffe600", 2]]) Object.assign(pen, { strokeStyle, lineWidth }).stroke();
}

new ResizeObserver(draw).observe(canvas);
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(event.deltaY < 0 ? 1.15 : 1 / 1.15);
});
canvas.addEventListener("pointermove", (event) => event.buttons === 1 && pan(-event.movementX, -event.movementY));
